/* Asks the user's own program what it thinks of a plan. */
#pragma once

#include <jansson.h>

#include "shim/base/log.h"

struct verdict {
    bool accepted;
    char ending[64];   /* "exit status 3" */
    char output[4096]; /* the start of its stdout and stderr */
};

/* Runs `program`, without a shell, with the plan on its stdin. Fails only if it cannot start. */
bool policy_ask(const char *program, const json_t *plan, struct verdict *verdict,
                struct failure *failure);
