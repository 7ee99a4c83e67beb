/* GPUs are known by their UUIDs. */
#pragma once

#include "shim/arbiter/protocol.h"

/* A whole UUID, with or without "GPU-" or "MIG-". */
bool gpu_id_parse(const char *text, struct gpu_id *gpu);

bool gpu_id_equal(struct gpu_id a, struct gpu_id b);

/* A zero selection stands for all. */
bool gpu_id_selects(struct gpu_id selection, struct gpu_id gpu);
