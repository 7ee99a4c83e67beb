// A tree of files with any names and contents, read as Ollama's store and as the cgroups' mount.
// The input is texts that each end in a NUL: one to look up, and then paths and contents in turn.
#include "tests/fuzz/folder.h"

#include "shim/arbiter/model.h"
#include "shim/base/proc.h"

#define MOST_FILES 8
#define DIGEST "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define UNNAMED "unnamed"

static char root[sizeof folder + 16];

static void take_file(struct input *input) {
    char *name = take_text(input), *contents = take_text(input), path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    put_file(path, contents, strlen(contents));
    free(name);
    free(contents);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!root[0]) {
        make_folder();
        snprintf(root, sizeof root, "%s/[a*]\\?", folder);
    }
    // No path may lead out of the folder.
    if (memmem(bytes, size, "..", 2))
        return 0;
    struct input input = {bytes, size};
    char *question = take_text(&input);
    for (int files = 0; files < MOST_FILES && input.size; files++)
        take_file(&input);

    char blob[PATH_MAX], label[LABEL_CAPACITY] = UNNAMED;
    snprintf(blob, sizeof blob, "%s/blobs/sha256-" DIGEST, root);
    ollama_label(blob, label);
    ASSERT_ENDS(label);
    assert(strcmp(label, UNNAMED) == 0 ||
           (strchr(label, ':') && memmem(bytes, size, DIGEST, strlen(DIGEST))));
    ollama_label_has(label, question);

    available_in_cgroups(root, question);
    free(question);
    remove_tree(root);
    return 0;
}
