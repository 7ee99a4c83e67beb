#include "shim/arbiter/model.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "shim/base/descriptor.h"
#include "shim/rules/thresholds.h"

#define COMMAND_CAPACITY (64 * KIB)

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

static void label_with_name(struct model *model, const char *path) {
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    snprintf(model->label, sizeof model->label, "%.*s", (int)(end - start), path + start);
}

struct digest model_key_of_label(const char *label) {
    return digest_bytes(label, strlen(label), 1);
}

struct digest model_key_of_path(const char *path) {
    struct model model = {0};
    add_path(&model, path);
    return model.key;
}

struct model model_identify(const char *label, const char *command, size_t size) {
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
        model.key = model_key_of_label(label);
        snprintf(model.label, sizeof model.label, "%s", label);
    } else if (!model.file_bytes) {
        model.key = digest_bytes(command, size, 0);
        label_with_name(&model, command);
    }
    return model;
}

static struct model own;
static char own_command[512];

static void identify_this_process(void) {
    char *words = malloc(COMMAND_CAPACITY);
    size_t size = words ? descriptor_read_file("/proc/self/cmdline", words, COMMAND_CAPACITY) : 0;
    own = model_identify(settings.model, size ? words : "unknown", size);
    size_t length = MIN(size, sizeof own_command - 1);
    for (size_t i = 0; i < length; i++)
        own_command[i] = (char)(words[i] ? words[i] : ' ');
    while (length && own_command[length - 1] == ' ')
        length--;
    own_command[length] = '\0';
    free(words);
}

const struct model *model_own(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, identify_this_process);
    return &own;
}

const char *model_own_command(void) {
    model_own();
    return own_command;
}
