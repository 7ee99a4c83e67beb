/* What NVML tells the keeper about a GPU, which needs no context. A call into NVML may hang, so
 * this is for a thread that talks to the keeper as a command does. */
#pragma once

#include "shim/arbiter/protocol.h"
#include "shim/rules/turns.h"

/* Comes first. Fails if there is no NVML. */
bool card_load_nvml(void);

/* These two return NVML's error, or 0. */
int card_read_free(struct gpu_id gpu, uint64_t *free_bytes);
/* The list is empty where the driver has none. */
int card_list_processes(struct gpu_id gpu, struct numbers *pids);
