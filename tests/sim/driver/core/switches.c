#include "tests/sim/driver/core/switches.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

enum outcome {
    OUTCOME_FAILURE,
    OUTCOME_SIGNAL,
    OUTCOME_DELAY
};

struct switches switches;

static const struct entry_point *entry_named(const char *name) {
    EACH_ENTRY(at) {
        if (strcmp((*at)->name, name) == 0 || strcmp((*at)->symbol, name) == 0)
            return *at;
    }
    return NULL;
}

static bool parse_outcome(const char *text, enum outcome outcome, struct injection *injection) {
    if (outcome == OUTCOME_SIGNAL) {
        injection->signal = !strcmp(text, "KILL") ? SIGKILL : !strcmp(text, "STOP") ? SIGSTOP : 0;
        return injection->signal != 0;
    }
    char *end;
    long code = strtol(text, &end, 10);
    if (outcome == OUTCOME_DELAY)
        injection->delay = (uint64_t)code;
    else
        injection->result = (CUresult)code;
    return !*end && code > 0 && (outcome == OUTCOME_DELAY || code <= CUDA_ERROR_UNKNOWN);
}

static bool parse_injection(char *text, enum outcome outcome, struct injection *injection) {
    const struct entry_point *entry = entry_named(strsep(&text, ":"));
    if (!entry || !text || *text < '1' || *text > '9')
        return false;
    injection->counter = entry->counter;
    injection->nth = strtoull(text, &text, 10);
    injection->onwards = *text == '+';
    text += injection->onwards;
    return *text == ':' && parse_outcome(text + 1, outcome, injection);
}

static const char *text_kept(const char *variable) {
    const char *text = setting_text(variable);
    return text ? must_copy(text, strlen(text) + 1) : NULL;
}

static bool load_injections(const char *variable, enum outcome outcome) {
    static const char *const forms[] = {"CODE", "KILL|STOP", "MILLISECONDS"};
    char *copy = (char *)text_kept(variable), *rest = copy;
    bool valid = true;
    while (valid && rest) {
        struct injection parsed = {0};
        valid = parse_injection(strsep(&rest, ","), outcome, &parsed);
        if (valid) {
            struct injection *injection = must_copy(&parsed, sizeof parsed);
            LL_APPEND(switches.injections, injection);
        }
    }
    free(copy);
    if (!valid)
        complain("%s must list CALL:N[+]:%s for calls that the simulator has, not '%s'", variable,
                 forms[outcome], setting_text(variable));
    return valid;
}

static bool load_granularity(void) {
    uint64_t size = 2 << 20;
    bool valid = setting_number("CUSIM_GRANULARITY", (uint64_t)getpagesize(), 1 << 30, &size);
    switches.granularity = size;
    if ((size & (size - 1)) == 0)
        return valid;
    complain("CUSIM_GRANULARITY must be a power of two, not %zu", switches.granularity);
    return false;
}

static bool load_future_variant(void) {
    const char *name = setting_text("CUSIM_FUTURE_VARIANT");
    if (!name)
        return true;
    const struct entry_point *entry = entry_named(name);
    if (entry)
        switches.future_variant = entry->name;
    else
        complain("CUSIM_FUTURE_VARIANT names no call of the simulator: '%s'", name);
    return entry != NULL;
}

void switches_load(void) {
    uint64_t version = CUDA_VERSION;
    bool version_valid = setting_number("CUSIM_DRIVER_VERSION", 11080, 13990, &version);
    switches.version = (int)version;
    switches.no_vmm = setting_flag("CUSIM_NO_VMM");
    switches.no_export = setting_flag("CUSIM_NO_EXPORT");
    switches.no_peers = setting_flag("CUSIM_NO_PEERS");
    switches.rdma = setting_flag("CUSIM_RDMA");
    switches.clean_write_errors = setting_flag("CUSIM_CLEAN_WRITE_ERRORS");
    switches.sparse = setting_flag("CUSIM_SPARSE");
    switches.persistence = setting_flag("CUSIM_PERSISTENCE");
    switches.execute = setting_flag("CUSIM_EXECUTE");
    switches.vmm_needs_context = setting_flag("CUSIM_VMM_NEEDS_CONTEXT");
    switches.hidden_maps = setting_flag("CUSIM_HIDDEN_MAPS");
    switches.host_handles = HOST_HANDLES_WORK;
    switches.launch_log = text_kept("CUSIM_LAUNCH_LOG");
    switches.spares = text_kept("CUSIM_SPARES");
    switches.valid =
        version_valid && setting_number("CUSIM_DECOMPRESSION", 0, 2, &switches.decompression) &&
        setting_number("CUSIM_HOST_HANDLES", 0, 2, &switches.host_handles) && load_granularity() &&
        load_future_variant() && load_injections("CUSIM_SIGNAL", OUTCOME_SIGNAL) &&
        load_injections("CUSIM_DELAY", OUTCOME_DELAY) &&
        load_injections("CUSIM_FAIL", OUTCOME_FAILURE);
}
