/* Looks in the ledger for the other children of this process's parent. */
#pragma once

#include "shim/base/digest.h"

/* -1 if /proc does not tell. */
long parent_of(int pid);

/* Whether that process and this one are children of one Ollama daemon. */
bool sibling_under_ollama(int pid);

/* Whether one of them has that model, in the pool at `path`. A pid from another namespace may be
 * mistaken for one. */
bool sibling_has_model(const char *path, struct digest model);
