// Any bytes as a plan, placed and shown. No file is measured and no policy is run.
#include "tests/fuzz/fuzz.h"

#include "shim/cli/cli.h"
#include "shim/cli/plan/show.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    struct plan_error error = {0};
    struct plan *plan = plan_parse(bytes, size, &error);
    if (plan && !plan->card_count)
        plan->cards[plan->card_count++].bytes = 80 * GIB;
    if (plan && plan_complete(plan, &error)) {
        struct placement *placement = placement_create(plan);
        placement_print(placement);
        cli_print_json(placement_json(placement));
        placement_destroy(placement);
    } else {
        assert(*error.failure.text);
        ASSERT_ENDS(error.stage);
    }
    plan_destroy(plan);
    return 0;
}
