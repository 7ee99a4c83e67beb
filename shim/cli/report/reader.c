#include "shim/cli/report/reader.h"

#include <ctype.h>
#include <string.h>

#include "shim/trace/trace.h"

/* The library's lines have at most 4096 bytes. */
#define LINE_CAPACITY (64 * KIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define LINE_START "{\"time\":"

static const struct {
    const char *name;
    const char *numbers[3]; /* that a successful one must have */
    const char *varieties[5];
} shapes[] = {
    [EVENT_START] = {"start", {"version"}, {0}},
    [EVENT_GPU] = {"gpu", {"gpu", "total_bytes", "page_size"}, {0}},
    [EVENT_ALLOC] = {"alloc", {"size"}, {"device", "pitched", "managed", "stream_ordered", "vmm"}},
    [EVENT_FREE] = {"free", {0}, {0}},
    [EVENT_COPY] = {"copy", {"size"}, {"upload", "fill", "write", "read"}},
    [EVENT_MAP] = {"map", {"address", "size"}, {0}},
    [EVENT_UNMAP] = {"unmap", {"address", "size"}, {0}},
    [EVENT_FOUND] = {"found", {"address", "size"}, {0}},
    [EVENT_DETACH] = {"detach", {"gpu", "size"}, {0}},
    [EVENT_SETTLE] = {"settle", {"gpu", "shared_bytes", "duration"}, {0}},
    [EVENT_WAIT] = {"wait", {"duration"}, {0}},
};

uint64_t event_number(const struct event *event, const char *name) {
    return (uint64_t)MAX(json_integer_value(json_object_get(event->fields, name)), 0);
}

const char *event_text(const struct event *event, const char *name) {
    const char *text = json_string_value(json_object_get(event->fields, name));
    return text ? text : "";
}

static bool has_number(const struct event *event, const char *name, struct failure *failure) {
    const json_t *value = json_object_get(event->fields, name);
    return (json_is_integer(value) && json_integer_value(value) >= 0) ||
           fail(failure, "the %.40s event needs \"%s\" as a whole number", event->name, name);
}

static bool has_known_variety(const struct event *event) {
    const char *const *varieties = shapes[event->kind].varieties;
    for (size_t i = 0; i < LENGTH(shapes[0].varieties) && varieties[i]; i++)
        if (strcmp(event->variety, varieties[i]) == 0)
            return true;
    return !varieties[0];
}

static bool has_its_fields(const struct event *event, struct failure *failure) {
    if (!has_number(event, "time", failure) || !has_number(event, "pid", failure))
        return false;
    if (event->kind == EVENT_OTHER || event->failed)
        return true;
    const char *const *numbers = shapes[event->kind].numbers;
    for (size_t i = 0; i < LENGTH(shapes[0].numbers) && numbers[i]; i++)
        if (!has_number(event, numbers[i], failure))
            return false;
    if (!has_known_variety(event))
        return fail(failure, "\"%.40s\" is no kind of %s event", event->variety, event->name);
    if (event->kind == EVENT_START && event_number(event, "version") != TRACE_VERSION)
        return fail(failure, "the trace has version %llu, and this command reads version %d",
                    (unsigned long long)event_number(event, "version"), TRACE_VERSION);
    bool has_address =
        event->kind == EVENT_ALLOC || event->kind == EVENT_FREE || event->kind == EVENT_COPY;
    return !has_address || has_number(event, "address", failure);
}

static bool decode(json_t *fields, struct event *event, struct failure *failure) {
    *event = (struct event){.fields = fields};
    event->name = event_text(event, "event");
    if (!*event->name)
        return fail(failure, "this is not a weightpool trace: the line has no \"event\"");
    while (event->kind < EVENT_OTHER && strcmp(event->name, shapes[event->kind].name) != 0)
        event->kind++;
    event->time = (int64_t)event_number(event, "time");
    event->pid = (int64_t)event_number(event, "pid");
    event->thread = (int64_t)event_number(event, "thread");
    event->gpu = (int64_t)event_number(event, "gpu");
    event->duration = (int64_t)event_number(event, "duration");
    event->address = event_number(event, "address");
    event->size = event_number(event, "size");
    event->variety = event_text(event, "kind");
    event->failed = *event_text(event, "error");
    return has_its_fields(event, failure);
}

/* Not fgets(), which hides a NUL, nor getline(), which takes any amount of memory. */
static size_t read_line(FILE *file, char *line) {
    size_t length = 0;
    for (int next = 0; length + 1 < LINE_CAPACITY && next != '\n';) {
        next = getc_unlocked(file);
        if (next == EOF)
            break;
        line[length++] = (char)next;
    }
    line[length] = '\0';
    return length;
}

static void explain_foreign(const char *text, const json_error_t *error, struct failure *failure) {
    if (strncmp(text, "\x1f\x8b", 2) == 0)
        fail(failure, "the file is compressed; use `zcat FILE | weightpool report -`");
    else if (strncmp(text, "\xff\xfe", 2) == 0 || strncmp(text, "\xfe\xff", 2) == 0)
        fail(failure, "the file is in UTF-16, and a trace is UTF-8");
    else
        fail(failure, "this is not a line of a weightpool trace: %s", error->text);
}

/* Leaves in `rest` the next line that is not blank, without its last blanks. */
static bool take_line(struct reader *reader) {
    static char line[LINE_CAPACITY];
    while (reader->rest == reader->end) {
        const size_t length = read_line(reader->file, line);
        reader->line += length || ferror(reader->file);
        if (!length || ferror(reader->file))
            return false;
        reader->rest = line + (strncmp(line, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0);
        reader->end = line + length;
        while (reader->end > reader->rest && isspace((unsigned char)reader->end[-1]))
            reader->end--;
    }
    return true;
}

/* After a full disk or a kill, the next process appends to a line that has no end. */
static json_t *take_object(struct reader *reader, json_error_t *error) {
    const char *text = reader->rest;
    const size_t size = (size_t)(reader->end - text);
    json_t *object = json_loadb(text, size, 0, error);
    const char *next = object ? NULL : memmem(text + 1, size - 1, LINE_START, strlen(LINE_START));
    if (!next || text[0] != '{' || next[-1] == '\r') {
        reader->rest = reader->end;
        return object;
    }
    reader->rest = next;
    return json_loadb(text, (size_t)(next - text), 0, error);
}

enum reader_outcome reader_next(struct reader *reader, struct event *event,
                                struct failure *failure) {
    reader_finish(reader);
    while (take_line(reader)) {
        const char *text = reader->rest;
        json_error_t error;
        reader->current = take_object(reader, &error);
        if (reader->current)
            return decode(reader->current, event, failure) ? READER_EVENT : READER_FAILED;
        const enum json_error_code code = json_error_code(&error);
        /* A call that failed may have had any size, such as (size_t)-1. */
        if (code == json_error_numeric_overflow && strstr(text, "\"error\":"))
            continue;
        if (text[0] == '{' && code != json_error_end_of_input_expected &&
            (code == json_error_premature_end_of_input || reader->rest[-1] != '}')) {
            fail(failure, "the trace is cut short inside this line");
            return READER_CUT;
        }
        explain_foreign(text, &error, failure);
        return READER_FAILED;
    }
    if (!ferror(reader->file))
        return READER_END;
    fail(failure, "cannot read: %m");
    return READER_FAILED;
}

void reader_finish(struct reader *reader) {
    json_decref(reader->current);
    reader->current = NULL;
}
