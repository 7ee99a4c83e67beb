#include "shim/cli/selector.h"

#include <string.h>

#include "shim/arbiter/model.h"
#include "shim/cli/cuda.h"

void model_selector_parse(struct model_selector *selector, const struct cli_arguments *arguments) {
    if (!value_trim(arguments->value, selector->text, sizeof selector->text) || !selector->text[0])
        cli_bad_value(arguments, "a model's label or path");
    model_selector_refresh(selector);
}

void model_selector_refresh(struct model_selector *selector) {
    selector->path_key = model_key_of_path(selector->text);
}

bool model_selector_matches(const struct model_selector *selector, struct digest key,
                            const char label[LABEL_CAPACITY]) {
    return !selector->text[0] || strcmp(selector->text, label) == 0 ||
           ollama_label_has(label, selector->text) ||
           (digest_known(selector->path_key) && digest_equal(selector->path_key, key));
}

static struct gpu_id gpu_at_index(int index) {
    struct failure failure;
    int count = 0;
    if (cuda_start(&count, &failure) != CUDA_STARTED)
        cli_die("cannot tell which GPU has index %d, so give its UUID: %s", index, failure.text);
    if (index >= count)
        cli_die("there is no GPU %d: CUDA sees %d here", index, count);
    struct gpu_id gpu;
    CUresult result = cuda_gpu_id(index, &gpu);
    if (result != CUDA_SUCCESS)
        cli_die("cannot read the UUID of GPU %d: %s", index, driver_error_name(result));
    return gpu;
}

struct gpu_id gpu_selector_parse(const struct cli_arguments *arguments) {
    char text[64] = "";
    struct gpu_id gpu;
    /* To the keeper a UUID of zeros means every GPU. */
    if (value_trim(arguments->value, text, sizeof text) && gpu_id_parse(text, &gpu) &&
        !gpu_id_equal(gpu, (struct gpu_id){0}))
        return gpu;
    if (!text[0] || text[strspn(text, "0123456789")] || strlen(text) > 4)
        cli_bad_value(arguments, "a GPU's index, or its whole UUID");
    return gpu_at_index((int)cli_count(arguments, 0, INT_MAX));
}
