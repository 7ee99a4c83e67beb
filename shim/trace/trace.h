/* Appends events to the trace, one JSON object a line. docs/dev/formats.md lists them.
 *
 * May call: base, settings, arbiter.
 *
 * Lock: its own mutex, so any thread may call it. */
#pragma once

#include "shim/base/common.h"

#define TRACE_VERSION 1

extern bool trace_enabled;

/* Turns tracing on if the settings ask for it. The file is opened at the first event. */
void trace_configure(void);

/* `fields` continues the object: "\"size\":%zu". Its strings must have been through text_json(). */
PRINTF_LIKE(2) void trace_write(const char *event, const char *fields, ...);

void trace_lookup(const char *symbol, const char *door, int version, bool hooked);

#define TRACE(...) (UNLIKELY(trace_enabled) ? trace_write(__VA_ARGS__) : (void)0)
