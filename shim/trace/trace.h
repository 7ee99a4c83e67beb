/* Appends events to the trace, one JSON object a line. docs/dev/formats.md lists them.
 *
 * Every line has "time" (microseconds since 1970), "pid", "thread" and "event". Addresses are
 * numbers. A failed call adds "error", the driver's name for it. The events and their other fields:
 *
 *   start     version, process (a random id), mode, model, command, pytorch
 *   gpu       gpu (its ordinal), uuid, total_bytes, page_size
 *   lookup    symbol, door ("dlsym" or "resolver"), version, hooked
 *   alloc     gpu, address, size, kind ("device", "pitched", "managed", "stream_ordered", "vmm");
 *             when sharing, also backing ("private", "deferred" or "driver")
 *   free      address (for "vmm", the handle in both events)
 *   copy      gpu, address, size, kind ("upload", "fill", "write", "read"); an upload is a linear
 *             copy from the host outside a capture, and a write is any other change but a fill
 *   commit    gpu, address, size
 *   attach    gpu, address, size
 *   detach    gpu, address, size, kernel (or null), in_place
 *   slot      kernel, offset, verdict ("reads", "writes"), reason
 *   look      listening, launches, digested_bytes, found_bytes, cost (microseconds)
 *   found     gpu, address, size
 *   settle    gpu, shared_bytes, private_bytes, mappings, duration (microseconds), unshared
 *   swap_out  gpu, size, copied_bytes, duration
 *   swap_in   gpu, size, copied_bytes, left_bytes, duration
 *   wait      gpu, for ("writer", "commit", "active"), writer (a pid or 0), duration
 *
 * May call: base, settings, arbiter.
 *
 * Lock: its own mutex, so any thread may call it.
 */
#pragma once

#include "shim/base/common.h"

#define TRACE_VERSION 1

extern bool trace_enabled;

/* Turns tracing on if the settings ask for it. The file is opened at the first event. */
void trace_configure(void);

/* `fields` continues the object: "\"size\":%zu". Strings in it must have been through text_json().
 */
PRINTF_LIKE(2) void trace_write(const char *event, const char *fields, ...);

void trace_lookup(const char *symbol, const char *door, int version, bool hooked);

#define TRACE(...) (UNLIKELY(trace_enabled) ? trace_write(__VA_ARGS__) : (void)0)
