#include "shim/settings.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim/base/clock.h"

#define SYSTEM_DIRECTORY "/run/weightpool"

struct settings settings;

const char *const mode_names[] = {"auto", "read", "write", "trace", "off"};

/* Made absolute, because the program may change its directory and the keeper has another. */
static bool parse_path(const char *text, char out[PATH_MAX]) {
    char path[PATH_MAX], base[PATH_MAX] = "";
    if (!value_trim(text, path, sizeof path) || (path[0] != '/' && !getcwd(base, sizeof base)))
        return false;
    size_t length = strlen(path), base_length = strlen(base);
    while (length > 1 && path[length - 1] == '/')
        path[--length] = '\0';
    if (base_length + 1 + length >= PATH_MAX)
        return false;
    memcpy(out, base, base_length + 1);
    if (base_length > 1)
        out[base_length++] = '/';
    memcpy(out + base_length, path, length + 1);
    return true;
}

static bool parse_either(const char *text, const char *usual, const char *other, bool *is_other) {
    int index = value_choice(text, (const char *const[]){usual, other}, 2);
    if (index >= 0)
        *is_other = index;
    return index >= 0;
}

static bool parse_directory(const char *text, struct settings *into) {
    return parse_path(text, into->directory);
}

static bool parse_model(const char *text, struct settings *into) {
    return value_trim(text, into->model, sizeof into->model);
}

static bool parse_mode(const char *text, struct settings *into) {
    int index = value_choice(text, mode_names, LENGTH(mode_names));
    if (index >= 0)
        into->mode = (enum mode)index;
    return index >= 0;
}

static bool parse_strict(const char *text, struct settings *into) {
    return value_switch(text, &into->strict);
}

static bool parse_keeper(const char *text, struct settings *into) {
    return parse_either(text, "auto", "external", &into->external_keeper);
}

static bool parse_timeout(const char *text, struct settings *into) {
    return value_duration(text, &into->timeout);
}

static bool parse_linger(const char *text, struct settings *into) {
    return value_duration(text, &into->linger);
}

static bool parse_guard(const char *text, struct settings *into) {
    return value_switch(text, &into->guard);
}

static bool parse_find(const char *text, struct settings *into) {
    return parse_either(text, "auto", "uploads", &into->uploads_only);
}

static bool parse_verify(const char *text, struct settings *into) {
    return parse_either(text, "content", "file", &into->trust_files);
}

static bool parse_memory_limit(const char *text, struct settings *into) {
    if (value_choice(text, (const char *const[]){"none"}, 1) < 0)
        return value_amount(text, &into->memory_limit);
    into->memory_limit = (struct amount){0};
    return true;
}

static bool parse_host_memory(const char *text, struct settings *into) {
    uint64_t bytes = 1;
    if (!(value_size(text, &bytes) && !bytes) &&
        value_choice(text, (const char *const[]){"0%", "off"}, 2) < 0)
        return value_amount(text, &into->host_memory);
    into->host_memory = (struct amount){0};
    return true;
}

static bool parse_swap(const char *text, struct settings *into) {
    const bool off = value_choice(text, (const char *const[]){"off"}, 1) >= 0;
    if (!off && !value_duration(text, &into->swap_after))
        return false;
    into->swaps = !off;
    return true;
}

static bool parse_failover(const char *text, struct settings *into) {
    return value_trim(text, into->failover, sizeof into->failover);
}

static bool parse_log(const char *text, struct settings *into) {
    static const char *const words[] = {"quiet", "warn", "info", "debug"};
    int index = value_choice(text, words, LENGTH(words));
    if (index >= 0)
        into->log = (enum log_level)index;
    return index >= 0;
}

static bool parse_trace(const char *text, struct settings *into) {
    return parse_path(text, into->trace);
}

#define DURATION "a time such as 90s, 5m or forever"

/* LOG comes first, so that it applies to warnings about the others. */
const struct setting setting_table[] = {
    {"WEIGHTPOOL_LOG", "log", "info, warn, debug or quiet", parse_log},
    {"WEIGHTPOOL_DIR", "dir", "the path of a directory", parse_directory},
    {"WEIGHTPOOL_MODEL", "model", "a label of at most 255 bytes", parse_model},
    {"WEIGHTPOOL_MODE", "mode", "auto, read, write, trace or off", parse_mode},
    {"WEIGHTPOOL_STRICT", "strict", "0 or 1", parse_strict},
    {"WEIGHTPOOL_KEEPER", "keeper", "auto or external", parse_keeper},
    {"WEIGHTPOOL_TIMEOUT", "timeout", DURATION, parse_timeout},
    {"WEIGHTPOOL_LINGER", "linger", DURATION, parse_linger},
    {"WEIGHTPOOL_GUARD", "guard", "on or off", parse_guard},
    {"WEIGHTPOOL_FIND", "find", "auto or uploads", parse_find},
    {"WEIGHTPOOL_VERIFY", "verify", "content or file", parse_verify},
    {"WEIGHTPOOL_MEMORY_LIMIT", "memory-limit", "an amount such as 24GiB, 0.4 or 40%",
     parse_memory_limit},
    {"WEIGHTPOOL_HOST_MEMORY", "host-memory", "an amount such as 16GiB or 50%, or 0",
     parse_host_memory},
    {"WEIGHTPOOL_SWAP", "swap", "off, or " DURATION, parse_swap},
    {"WEIGHTPOOL_FAILOVER", "failover", "a group name of at most 255 bytes", parse_failover},
    {"WEIGHTPOOL_TRACE", "trace", "the path of a file", parse_trace},
    {0},
};

const struct setting *setting_of_flag(const char *flag) {
    for (const struct setting *setting = setting_table; setting->variable; setting++)
        if (strcmp(setting->flag, flag) == 0)
            return setting;
    return NULL;
}

const struct setting *setting_of_variable(const char *name, size_t length) {
    for (const struct setting *setting = setting_table; setting->variable; setting++)
        if (strlen(setting->variable) == length && strncmp(name, setting->variable, length) == 0)
            return setting;
    return NULL;
}

void settings_defaults(struct settings *into) {
    *into = (struct settings){.directory = SYSTEM_DIRECTORY,
                              .timeout = SECOND * 60 * 10,
                              .linger = SECOND * 60 * 5,
                              .guard = true,
                              .host_memory = {.fraction = 0.5},
                              .log = LOG_INFO};
    struct stat status;
    if (stat(SYSTEM_DIRECTORY, &status) != 0)
        snprintf(into->directory, sizeof into->directory, "/dev/shm/weightpool-%u", geteuid());
}

bool setting_apply(const struct setting *setting, const char *text, struct settings *into,
                   struct failure *failure) {
    char nothing[1];
    if (value_trim(text, nothing, sizeof nothing) || setting->parse(text, into))
        return true;
    return fail(failure, "%s=%.200s is not valid: expected %s", setting->variable, text,
                setting->accepted);
}

static void warn_of_unknown_names(void) {
    for (char **entry = environ; entry && *entry; entry++) {
        if (strncmp(*entry, SETTING_PREFIX, strlen(SETTING_PREFIX)) != 0)
            continue;
        size_t length = strcspn(*entry, "=");
        if (!setting_of_variable(*entry, length))
            log_warn("%.*s is not a setting, and is ignored", (int)length, *entry);
    }
}

void settings_peek(struct settings *into) {
    settings_defaults(into);
    for (const struct setting *setting = setting_table; setting->variable; setting++) {
        const char *text = secure_getenv(setting->variable);
        if (text)
            setting_apply(setting, text, into, FAILURE_IGNORED);
    }
}

void settings_load(void) {
    settings_defaults(&settings);
    for (const struct setting *setting = setting_table; setting->variable; setting++) {
        const char *text = secure_getenv(setting->variable);
        struct failure failure;
        if (text && !setting_apply(setting, text, &settings, &failure))
            log_warn("%s; using the default", failure.text);
        log_level = settings.log;
    }
    warn_of_unknown_names();
}
