#include "shim/sync/process.h"

_Atomic bool memory_active;

struct process process = {.loading = true, .epoch = 1, .round = 1};
