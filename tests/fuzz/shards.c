// A folder of a model's parts with any names, measured as a plan's `weights`. The input is texts
// that each end in a NUL: the name to measure, and then names and contents in turn. Empty contents
// stand for a valid file of the kind that the name says.
#include "tests/fuzz/folder.h"

#include "shim/cli/plan/measure.h"

#define MOST_FILES 8

static const char safetensors[] = "\x1c\0\0\0\0\0\0\0{\"w\":{\"data_offsets\":[0,1]}}";
// No tensors, and one key, which says that it is one of two parts.
static const char gguf[64] = "GGUF\3\0\0\0\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0"
                             "\13\0\0\0\0\0\0\0split.count\2\0\0\0\2";

static char root[sizeof folder + 16];

static void take_file(struct input *input) {
    char *name = take_text(input), *contents = take_text(input), path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    if (*contents)
        put_file(path, contents, strlen(contents));
    else if (strstr(name, ".gguf"))
        put_file(path, gguf, sizeof gguf);
    else
        put_file(path, safetensors, sizeof safetensors);
    free(name);
    free(contents);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!root[0]) {
        make_folder();
        snprintf(root, sizeof root, "%s/model", folder);
    }
    // No path may lead out of the folder, and an index could escape its dots.
    if (memmem(bytes, size, "..", 2) || memmem(bytes, size, "\\u002", 5))
        return 0;
    struct input input = {bytes, size};
    char *name = take_text(&input), path[PATH_MAX];
    for (int files = 0; files < MOST_FILES && input.size; files++)
        take_file(&input);
    snprintf(path, sizeof path, "%s/%s", root, name);
    struct failure failure = {""};
    uint64_t total = 0;
    assert(measure_weights(path, &total, &failure) || *failure.text);
    free(name);
    remove_tree(root);
    return 0;
}
