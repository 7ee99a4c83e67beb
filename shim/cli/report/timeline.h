/* Writes events to stdout in the Trace Event Format, which Perfetto and chrome://tracing open. */
#pragma once

#include "shim/cli/report/reader.h"

void timeline_begin(void);

/* `file` counts the traces from 0, and keeps apart equal pids of different containers. */
void timeline_add(const struct event *event, int file);

void timeline_end(void);
