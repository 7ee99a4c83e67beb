#include "shim/arbiter/ollama.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "shim/base/descriptor.h"
#include "shim/base/text.h"

#define BLOB_PREFIX "blobs/sha256-"
#define DIGEST_DIGITS 64
#define MANIFEST_CAPACITY (64 * KIB)
#define MANIFESTS "manifests/"
#define DEFAULT_HOST "registry.ollama.ai/"
#define DEFAULT_NAMESPACE "library/"
#define DEFAULT_TAG ":latest"
#define SEPARATOR ", "
#define BLOB_NAME_SIZE (sizeof "sha256-" + DIGEST_DIGITS)
#define NAMES_CAPACITY (LABEL_CAPACITY - BLOB_NAME_SIZE)

static bool skip_prefix(const char **text, const char *prefix) {
    const bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

/* `manifest` is HOST/NAMESPACE/NAME/TAG. */
static void append_name(char label[LABEL_CAPACITY], const char *manifest) {
    if (skip_prefix(&manifest, DEFAULT_HOST))
        skip_prefix(&manifest, DEFAULT_NAMESPACE);
    const char *tag = strrchr(manifest, '/'), *separator = *label ? SEPARATOR : "";
    if (tag && strlen(label) + strlen(separator) + strlen(manifest) < NAMES_CAPACITY)
        text_append(label, NAMES_CAPACITY, "%s%.*s:%s", separator, (int)(tag - manifest), manifest,
                    tag + 1);
}

/* The store's own path is escaped, since it may have a bracket or a star in it. */
static bool find_manifests(const char *store, size_t length, glob_t *found) {
    static const char ending[] = MANIFESTS "*/*/*/*";
    char *pattern = malloc(2 * length + sizeof ending), *next = pattern;
    if (!pattern)
        return false;
    for (size_t i = 0; i < length; i++) {
        if (strchr("*?[\\", store[i]))
            *next++ = '\\';
        *next++ = store[i];
    }
    memcpy(next, ending, sizeof ending);
    const bool any = glob(pattern, 0, NULL, found) == 0;
    free(pattern);
    return any;
}

/* A layer's digest is the only place where these digits can stand, so this needs no JSON parser. */
static bool refers_to(const char *manifest, const char *digest, char *buffer) {
    struct stat status;
    return stat(manifest, &status) == 0 && S_ISREG(status.st_mode) &&
           descriptor_read_file(manifest, buffer, MANIFEST_CAPACITY) && strstr(buffer, digest);
}

void ollama_label(const char *path, char label[LABEL_CAPACITY]) {
    const size_t length = strlen(path), blob_length = strlen(BLOB_PREFIX) + DIGEST_DIGITS;
    if (length < blob_length)
        return;
    const size_t store_length = length - blob_length;
    const char *digest = path + store_length;
    if (!skip_prefix(&digest, BLOB_PREFIX))
        return;
    char names[LABEL_CAPACITY] = "", *buffer = malloc(MANIFEST_CAPACITY);
    glob_t found = {0};
    if (buffer && find_manifests(path, store_length, &found))
        for (size_t i = 0; i < found.gl_pathc; i++)
            if (refers_to(found.gl_pathv[i], digest, buffer))
                append_name(names, found.gl_pathv[i] + strnlen(found.gl_pathv[i],
                                                               store_length + strlen(MANIFESTS)));
    globfree(&found);
    free(buffer);
    memcpy(names + NAMES_CAPACITY, path + length + 1 - BLOB_NAME_SIZE, BLOB_NAME_SIZE);
    if (*names)
        memcpy(label, names, sizeof names);
}

bool ollama_label_has(const char label[LABEL_CAPACITY], const char *name) {
    if (strlen(label) < NAMES_CAPACITY && strlen(name) + 1 == BLOB_NAME_SIZE &&
        memcmp(label + NAMES_CAPACITY, name, BLOB_NAME_SIZE) == 0)
        return true;
    const char *last_part = strrchr(name, '/');
    const char *tag = strchr(last_part ? last_part : name, ':') ? "" : DEFAULT_TAG;
    for (const char *next = label; next; next = strstr(next, SEPARATOR)) {
        skip_prefix(&next, SEPARATOR);
        const char *rest = next;
        if (skip_prefix(&rest, name) && skip_prefix(&rest, tag) &&
            (!*rest || skip_prefix(&rest, SEPARATOR)))
            return true;
    }
    return false;
}
