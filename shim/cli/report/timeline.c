#include "shim/cli/report/timeline.h"

#include <inttypes.h>

#include "shim/cli/cli.h"

/* Above any pid of Linux. The viewer takes 32 bits. */
#define PIDS_PER_FILE (INT64_C(1) << 22)
#define DISTINCT_FILES 512

static bool any_written;

void timeline_begin(void) {
    fputs("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[", stdout);
}

static void write_entry(json_t *entry) {
    if (!entry)
        cli_die("out of memory");
    fputs(any_written ? ",\n" : "\n", stdout);
    json_dumpf(entry, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(entry);
    any_written = true;
}

void timeline_add(const struct event *event, int file) {
    const json_int_t shift = file % DISTINCT_FILES * PIDS_PER_FILE;
    const json_int_t pid = event->pid % PIDS_PER_FILE + shift;
    const json_int_t thread = event->thread % PIDS_PER_FILE + shift;
    char name[2 * LABEL_CAPACITY];
    if (event->kind == EVENT_START) {
        snprintf(name, sizeof name, "%.255s (pid %" PRId64 ")", event_text(event, "model"),
                 event->pid);
        write_entry(json_pack("{ss ss sI s{so}}", "ph", "M", "name", "process_name", "pid", pid,
                              "args", "name", cli_json_text(name)));
    }
    /* An event is written when what it tells of has ended. */
    bool lasts = event->kind == EVENT_SETTLE || event->kind == EVENT_WAIT;
    snprintf(name, sizeof name, "%s", event->kind == EVENT_COPY ? event->variety : event->name);
    json_t *entry =
        json_pack("{ss so sI sI sI sO}", "ph", lasts ? "X" : "i", "name", cli_json_text(name),
                  "pid", pid, "tid", thread, "ts",
                  (json_int_t)(event->time - (lasts ? event->duration : 0)), "args", event->fields);
    json_object_set_new(entry, lasts ? "dur" : "s",
                        lasts ? json_integer(event->duration) : json_string("t"));
    write_entry(entry);
    if (event->kind == EVENT_SETTLE) {
        snprintf(name, sizeof name, "GPU %" PRId64, event->gpu);
        write_entry(json_pack("{ss ss sI sI s{sI sI}}", "ph", "C", "name", name, "pid", pid, "ts",
                              (json_int_t)event->time, "args", "shared_bytes",
                              (json_int_t)event_number(event, "shared_bytes"), "private_bytes",
                              (json_int_t)event_number(event, "private_bytes")));
    }
}

void timeline_end(void) {
    fputs("\n]}\n", stdout);
}
