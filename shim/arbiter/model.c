#include "shim/arbiter/model.h"

#include <dirent.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "shim/arbiter/ledger.h"
#include "shim/base/log.h"

#define COMMAND_CAPACITY (64 * KIB)
#define MOST_FOUND_FILES 256

/* A sum, so that the order of arguments and of folder entries does not matter. The device number is
 * left out because it differs between the mounts of two containers. */
static bool add_file(struct model *model, const struct stat *status) {
    if (!S_ISREG(status->st_mode) || (uint64_t)status->st_size < SMALLEST_MODEL_FILE)
        return false;
    uint64_t identity[] = {status->st_ino, (uint64_t)status->st_size,
                           (uint64_t)status->st_mtim.tv_sec, (uint64_t)status->st_mtim.tv_nsec};
    struct digest digest = digest_bytes(identity, sizeof identity, 0);
    model->key.low += digest.low;
    model->key.high += digest.high;
    model->file_bytes += (uint64_t)status->st_size;
    return true;
}

static bool holds_weights(const char *name) {
    static const char *const endings[] = {".safetensors", ".gguf", ".bin",    ".pt",  ".pth",
                                          ".ckpt",        ".onnx", ".engine", ".plan"};
    const char *ending = strrchr(name, '.');
    return ending && value_choice(ending, endings, LENGTH(endings)) >= 0;
}

static bool add_path(struct model *model, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0)
        return false;
    if (!S_ISDIR(status.st_mode))
        return add_file(model, &status);
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    bool found = false;
    const struct dirent *entry = NULL;
    for (int seen = 0; seen < MOST_FOLDER_ENTRIES && (entry = readdir(folder)); seen++)
        if (holds_weights(entry->d_name) && fstatat(dirfd(folder), entry->d_name, &status, 0) == 0)
            found |= add_file(model, &status);
    closedir(folder);
    return found;
}

/* Ollama keeps a model's weights in blobs/sha256-DIGEST, and a manifest for each of its names in
 * manifests/HOST/NAMESPACE/NAME/TAG beside that folder. */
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

static void label_with_name(struct model *model, const char *path) {
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    snprintf(model->label, sizeof model->label, "%.*s", (int)(end - start), path + start);
    ollama_label(path, model->label);
}

struct digest model_key_of_path(const char *path) {
    struct model model = {0};
    add_path(&model, path);
    return model.key;
}

/* The environment and the mappings also name libraries, logs and caches. */
static bool is_weight_file(const char *path, struct stat *status) {
    char magic[sizeof "GGUF"] = "";
    if (stat(path, status) != 0 || !S_ISREG(status->st_mode) ||
        (uint64_t)status->st_size < SMALLEST_MODEL_FILE)
        return false;
    return holds_weights(path) ||
           (descriptor_read_file(path, magic, sizeof magic) && strcmp(magic, "GGUF") == 0);
}

/* Files that may come up twice. */
struct found_files {
    struct model model;
    ino_t inodes[MOST_FOUND_FILES];
    size_t count;
};

static void add_once(struct found_files *found, const char *path) {
    struct stat status;
    if (found->count == LENGTH(found->inodes) || !is_weight_file(path, &status))
        return;
    for (size_t i = 0; i < found->count; i++)
        if (found->inodes[i] == status.st_ino)
            return;
    if (!found->count)
        label_with_name(&found->model, path);
    found->inodes[found->count++] = status.st_ino;
    add_file(&found->model, &status);
}

static bool is_shells_own(const char *entry) {
    static const char *const names[] = {"PWD=", "OLDPWD=", "HOME=", "TMPDIR="};
    for (size_t i = 0; i < LENGTH(names); i++)
        if (strncmp(entry, names[i], strlen(names[i])) == 0)
            return true;
    return false;
}

static void add_environment(struct found_files *files, struct model *folders) {
    for (char **entry = environ; entry && *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        struct stat status;
        if (!equals || is_shells_own(*entry) || stat(equals + 1, &status) != 0)
            continue;
        if (S_ISDIR(status.st_mode))
            add_path(folders, equals + 1);
        else
            add_once(files, equals + 1);
    }
}

static void add_mappings(struct found_files *files) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, maps) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        const char *path = strchr(line, '/');
        if (path)
            add_once(files, path);
    }
    free(line);
    fclose(maps);
}

/* For a command line that names no model. A folder may be a cache of many, so it only tells equal
 * command lines apart. */
static struct model identify_by_surroundings(const char *command, size_t size) {
    struct found_files files = {0};
    struct model folders = {0};
    add_environment(&files, &folders);
    const bool is_named = files.count;
    add_mappings(&files);
    if (is_named)
        return files.model;
    struct model model = {.key = digest_bytes(command, size, 0)};
    if (folders.file_bytes)
        model.key = digest_extend(model.key, &folders.key, sizeof folders.key);
    label_with_name(&model, command);
    files.model.program = model.program = model.key;
    files.model.files = files.model.key;
    return files.count ? files.model : model;
}

static void take_name(struct model *model, const struct ledger_row *row) {
    model->key = row->model;
    memcpy(model->label, row->label, sizeof model->label);
}

/* Whether a file is mapped yet depends on when a process first uses the GPU. So equal programs get
 * the name of the first, unless their files tell them apart. */
static void agree_on_name(struct model *model, const char *directory) {
    LEDGER_SCOPE(ledger, directory);
    struct ledger_row row;
    struct model agreed = *model;
    const bool has_files = digest_known(model->files);
    bool found = false, differ = false;
    EACH_ROW (seat, &ledger, &row) {
        if (has_files && digest_equal(row.files, model->files)) {
            take_name(model, &row);
            return;
        }
        if (!digest_equal(has_files ? row.model : row.program, model->program))
            continue;
        differ |=
            has_files ? digest_known(row.files) : found && !digest_equal(row.model, agreed.key);
        found = true;
        take_name(&agreed, &row);
    }
    if (!differ)
        *model = agreed;
}

/* `command` is `size` bytes of arguments, each ended by a NUL. WEIGHTPOOL_MODEL wins unless it is
 * empty. If neither names a model, this process's environment and mappings count. */
static struct model model_identify(const struct settings *chosen, const char *command,
                                   size_t size) {
    const char *label = chosen->model;
    struct model model = {0};
    /* The first word is the program, which may well be a large file. */
    for (size_t at = strlen(command) + 1; at < size; at += strlen(command + at) + 1) {
        const char *word = command + at;
        const char *equals = strchr(word, '=');
        bool added = add_path(&model, word);
        if (!added && equals) {
            word = equals + 1;
            added = add_path(&model, word);
        }
        if (added && !model.label[0])
            label_with_name(&model, word);
    }
    if (*label) {
        model.key = digest_bytes(label, strlen(label), 1);
        memset(model.label, 0, sizeof model.label);
        snprintf(model.label, sizeof model.label, "%s", label);
    } else if (!model.file_bytes) {
        model = identify_by_surroundings(command, size);
    }
    if (digest_known(model.program))
        agree_on_name(&model, chosen->directory);
    return model;
}

struct model model_peek(const struct settings *chosen) {
    char *words = malloc(COMMAND_CAPACITY);
    size_t size = words ? descriptor_read_file("/proc/self/cmdline", words, COMMAND_CAPACITY) : 0;
    struct model model = model_identify(chosen, size ? words : "unknown", size);
    size = MIN(size, sizeof model.command - 1);
    while (size && (!words[size - 1] || words[size - 1] == ' '))
        size--;
    for (size_t i = 0; i < size; i++)
        model.command[i] = (char)(words[i] ? words[i] : ' ');
    free(words);
    return model;
}

static struct model own;

static void identify_this_process(void) {
    own = model_peek(&settings);
}

const struct model *model_own(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, identify_this_process);
    return &own;
}

const char *model_own_command(void) {
    return model_own()->command;
}
