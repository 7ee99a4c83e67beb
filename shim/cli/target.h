/* Whether the program that `run` is about to become can load the library. The loader itself would
 * print one warning and carry on without it. */
#pragma once

#include "shim/base/log.h"

#define PRELOAD_SEPARATORS " :"

enum target_verdict {
    TARGET_LOADS,   /* or nothing could be learnt, which exec will explain */
    TARGET_IGNORES, /* it runs without the library, though what it starts may load it */
    TARGET_CANNOT_LOAD
};

/* `name` is looked up in PATH, and a script stands for its interpreter. Fills `failure` unless it
 * returns TARGET_LOADS. Runs no code of the program. */
enum target_verdict target_check(const char *name, const char *library, struct failure *failure);

/* Why exec gave this errno, which may be about a script's interpreter. */
void target_explain(const char *name, int error, struct failure *cause);
