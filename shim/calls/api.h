/* The functions of weightpool.h, which documents them. */
#pragma once

#include "shim/base/common.h"

struct weightpool_counters;

int64_t api_commit(void);
int api_exclude(uint64_t address, size_t bytes);
int api_mark_weights(uint64_t address, size_t bytes);
int api_read_counters(struct weightpool_counters *counters, size_t size);
