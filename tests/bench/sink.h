// A preload that goes between weightpool and the driver. While it swallows calls, their time is the
// hooks' alone, which a driver's own variation would hide. It also counts what a thread does.
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

struct sink_counts {
    size_t locks, allocations, messages;
};

// Weak: their addresses are null without the preload.
extern __attribute__((weak)) struct sink { _Alignas(128) atomic_bool swallows; } sink;

// Of the calling thread.
__attribute__((weak)) struct sink_counts sink_counts(void);

// Stands for the call with which PyTorch reports a tensor, or with a negative size its end.
__attribute__((weak)) void
sink_report_tensor(uint64_t address,
                   int64_t size) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
