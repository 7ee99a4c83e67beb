#include "shim/trace/trace.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/arbiter/model.h"
#include "shim/base/descriptor.h"
#include "shim/base/log.h"
#include "shim/base/thread.h"

#define DEFAULT_PATH "weightpool-%p.jsonl"
/* Up to this size a write to a pipe is whole too. */
#define LINE_CAPACITY 4096

bool trace_enabled;

static struct {
    pthread_mutex_t mutex;
    char path[PATH_MAX];
    struct kept_descriptor file;
    pid_t process; /* that has written its "start" */
    bool failed;
} trace = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void expand_path(char path[PATH_MAX]) {
    path[0] = '\0';
    for (const char *next = settings.trace[0] ? settings.trace : DEFAULT_PATH; *next; next++)
        if (next[0] == '%' && next[1] == 'p') {
            text_append(path, PATH_MAX, "%d", getpid());
            next++;
        } else {
            text_append(path, PATH_MAX, "%c", *next);
        }
}

static void give_up(void) {
    log_warn("cannot write the trace %s: %m; tracing stops", trace.path);
    trace.failed = true;
}

/* One write with O_APPEND, so that lines of different processes never mix. */
static void append(const char *event, const char *fields) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char line[LINE_CAPACITY];
    int length = snprintf(line, sizeof line,
                          "{\"time\":%" PRId64 ",\"pid\":%d,\"thread\":%ld,\"event\":\"%s\",%s}\n",
                          (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000, trace.process,
                          syscall(SYS_gettid), event, fields);
    if (length < LINE_CAPACITY && !descriptor_write(trace.file.number, line, (size_t)length))
        give_up();
}

static int is_pytorch(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    return fnmatch("*/libc10[.-]*", library->dlpi_name, 0) == 0;
}

static void append_start(void) {
    char model[512], command[1024], fields[2048];
    text_json(model, sizeof model, model_own()->label);
    text_json(command, sizeof command, model_own_command());
    snprintf(fields, sizeof fields,
             "\"version\":%d,\"process\":\"%016" PRIx64
             "\",\"mode\":\"%s\",\"model\":\"%s\",\"command\":\"%s\",\"pytorch\":%s",
             TRACE_VERSION, digest_unique().low, mode_names[settings.mode], model, command,
             dl_iterate_phdr(is_pytorch, NULL) ? "true" : "false");
    append("start", fields);
}

static void prepare(void) {
    bool starting = trace.process != getpid();
    if (starting || descriptor_of(&trace.file) < 0) {
        expand_path(trace.path);
        descriptor_drop(&trace.file);
        /* O_NONBLOCK, so that a FIFO without a reader is an error and not a hang. */
        int file = open(trace.path, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0644);
        if (!descriptor_keep(&trace.file, file) || fcntl(trace.file.number, F_SETFL, O_APPEND))
            give_up();
    }
    trace.process = getpid();
    if (starting && !trace.failed)
        append_start();
}

static void after_fork_in_child(void) {
    pthread_mutex_init(&trace.mutex, NULL);
}

void trace_configure(void) {
    trace_enabled = settings.mode == MODE_TRACE || (settings.trace[0] && settings.mode != MODE_OFF);
    if (trace_enabled)
        pthread_atfork(NULL, NULL, after_fork_in_child);
}

void trace_write(const char *event, const char *fields, ...) {
    CALL_SCOPE;
    char text[LINE_CAPACITY - 128];
    va_list arguments;
    va_start(arguments, fields);
    vsnprintf(text, sizeof text, fields, arguments);
    va_end(arguments);

    MUTEX_SCOPE(&trace.mutex);
    if (!trace.failed)
        prepare();
    if (!trace.failed)
        append(event, text);
}

void trace_lookup(const char *symbol, const char *door, int version, bool hooked) {
    char name[256];
    text_json(name, sizeof name, symbol);
    trace_write("lookup", "\"symbol\":\"%s\",\"door\":\"%s\",\"version\":%d,\"hooked\":%s", name,
                door, version, hooked ? "true" : "false");
}
