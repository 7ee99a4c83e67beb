/* Errors and output. Labels, paths and command lines are other people's bytes, so every line goes
 * through text_printable(). */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "shim/cli/cli.h"

#define LINE_CAPACITY (2 * PATH_MAX)
/* The longest escape for one byte is JSON's \u001b. */
#define ESCAPE_GROWTH 6

__attribute__((format(printf, 3, 0))) static void print_line(FILE *stream, const char *prefix,
                                                             const char *format, va_list values) {
    char line[LINE_CAPACITY], printable[ESCAPE_GROWTH * LINE_CAPACITY];
    vsnprintf(line, sizeof line, format, values);
    text_printable(printable, sizeof printable, line);
    if (stream == stderr)
        fflush(stdout);
    fprintf(stream, "%s%s\n", prefix, printable);
}

void cli_print(const char *format, ...) {
    va_list values;
    va_start(values, format);
    print_line(stdout, "", format, values);
    va_end(values);
}

void cli_warn(const char *format, ...) {
    va_list values;
    va_start(values, format);
    print_line(stderr, "weightpool: ", format, values);
    va_end(values);
}

void cli_die(const char *format, ...) {
    va_list values;
    va_start(values, format);
    print_line(stderr, "weightpool: ", format, values);
    va_end(values);
    exit(EXIT_FAILURE);
}

void cli_usage_error(const struct cli_arguments *arguments, const char *format, ...) {
    va_list values;
    va_start(values, format);
    print_line(stderr, "weightpool: ", format, values);
    va_end(values);
    fprintf(stderr, "Try `weightpool %s%s--help`.\n", arguments ? arguments->command->name : "",
            arguments ? " " : "");
    exit(EXIT_USAGE);
}

void cli_print_reason(const char *indent, enum reason reason, uint64_t bytes, const char *remedy) {
    cli_print("%s%s %s%s%s", indent, cli_size_text(bytes).text, reason_texts[reason].clause,
              remedy ? "; " : "", remedy ? remedy : "");
}

struct short_text cli_size_text(uint64_t bytes) {
    if (bytes >= GIB || !bytes)
        return text_gib(bytes);
    struct short_text out;
    if (bytes < MIB / 10)
        snprintf(out.text, sizeof out.text, "%u KiB", (unsigned)howmany(bytes, KIB));
    else
        snprintf(out.text, sizeof out.text, "%.*f MiB", bytes % MIB ? 1 : 0, (double)bytes / MIB);
    return out;
}

json_t *cli_json_text(const char *text) {
    size_t capacity = ESCAPE_GROWTH * strlen(text) + sizeof "\"\"";
    char *quoted = cli_allocate(capacity);
    quoted[0] = '"';
    quoted[1 + text_json(quoted + 1, capacity - 2, text)] = '"';
    json_t *string = json_loads(quoted, JSON_DECODE_ANY, NULL);
    free(quoted);
    return string;
}

void cli_json_set_count(json_t *object, const char *key, uint64_t count) {
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

/* ASCII, since jansson would otherwise let the terminal's 8-bit controls through. */
void cli_print_json(json_t *value) {
    if (!value)
        cli_die("out of memory");
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    putchar('\n');
    json_decref(value);
}

void *cli_resize(void *items, size_t count, size_t size) {
    void *resized = reallocarray(items, MAX(count, 1), size);
    if (!resized)
        cli_die("out of memory");
    return resized;
}

void *cli_allocate(size_t size) {
    void *object = calloc(1, MAX(size, 1));
    if (!object)
        cli_die("out of memory");
    return object;
}
