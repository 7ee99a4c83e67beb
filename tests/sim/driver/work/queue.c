#include "tests/sim/driver/work/queue.h"

#include <errno.h>
#include <time.h>
#include <utlist.h>

enum {
    TICK_NANOSECONDS = 20000000,
    IDLE_TICKS = 25,
    MAX_LENGTH = 4096,
};

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static struct stream *busy;
static uint64_t last_ticket;
static size_t slow_count;

uint64_t queue_now(void) {
    return last_ticket;
}

bool queue_may_block(void) {
    return slow_count != 0;
}

void queue_pause(void) {
    driver_unlock();
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    driver_lock();
}

bool queue_reached(const struct stream *stream, uint64_t ticket) {
    return !stream->head || stream->head->ticket > ticket;
}

static bool is_blocking(const struct stream *stream) {
    return !(stream->flags & CU_STREAM_NON_BLOCKING);
}

static struct stream *first_behind(const struct context *context, uint64_t ticket,
                                   bool blocking_only) {
    struct stream *stream;
    DL_FOREACH (busy, stream) {
        if (stream->context == context && !queue_reached(stream, ticket) &&
            (is_blocking(stream) || !blocking_only))
            break;
    }
    return stream;
}

static void release(struct stream *stream, uint64_t ticket) {
    if (stream->released < ticket)
        stream->released = ticket;
    pthread_cond_signal(&stream->wake);
}

static void await_context(const struct context *context, uint64_t ticket, bool blocking_only);
static void await_stream(struct stream *stream, uint64_t ticket);

static void run_head(struct stream *stream) {
    struct work *work = stream->head;
    struct stream *legacy = stream->context->legacy_stream;
    stream->running = true;
    if (stream->is_legacy)
        await_context(stream->context, work->ticket - 1, true);
    else if (legacy && is_blocking(stream))
        await_stream(legacy, work->ticket - 1);
    if (work->run && (!driver.fault || work->kind == CU_GRAPH_NODE_TYPE_HOST))
        work->run(work);
    stream->running = false;
    stream->head = work->next;
    stream->length--;
    slow_count -= work->slow;
    free(work->data);
    free(work);
    pthread_cond_broadcast(&progress);
}

// The waiting thread does the quick work itself, which spares it two switches of thread.
static void await_stream(struct stream *stream, uint64_t ticket) {
    while (!queue_reached(stream, ticket) && !driver.fault) {
        if (!stream->running && (caller.is_worker || !stream->head->slow)) {
            run_head(stream);
        } else {
            release(stream, ticket);
            pthread_cond_wait(&progress, &driver.lock);
        }
    }
}

static void await_context(const struct context *context, uint64_t ticket, bool blocking_only) {
    struct stream *stream;
    while (!driver.fault && (stream = first_behind(context, ticket, blocking_only)))
        await_stream(stream, ticket);
}

void queue_await(struct stream *stream, uint64_t ticket) {
    if (stream->is_legacy)
        await_context(stream->context, ticket, true);
    else
        await_stream(stream, ticket);
}

void queue_drain(const struct context *context) {
    await_context(context, last_ticket, false);
}

bool queue_poll(struct stream *stream, uint64_t ticket) {
    if (stream->is_legacy)
        stream = first_behind(stream->context, ticket, true);
    if (!stream || queue_reached(stream, ticket))
        return true;
    release(stream, ticket);
    return false;
}

static void work_for_a_tick(struct stream *stream) {
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_nsec += TICK_NANOSECONDS;
    end.tv_sec += end.tv_nsec / 1000000000;
    end.tv_nsec %= 1000000000;
    do {
        while (!stream->running && !queue_reached(stream, stream->released))
            run_head(stream);
    } while (pthread_cond_timedwait(&stream->wake, &driver.lock, &end) == 0);
}

// It looks for work by the clock, so that queueing needs no system call.
static void *worker(void *argument) {
    struct stream *stream = argument;
    caller.is_worker = true;
    driver_lock();
    for (unsigned idle = 0; idle < IDLE_TICKS; idle = stream->head ? 0 : idle + 1) {
        uint64_t due = last_ticket;
        work_for_a_tick(stream);
        release(stream, due);
    }
    stream->has_worker = false;
    DL_DELETE(busy, stream);
    driver_unlock();
    return NULL;
}

static void count(const struct work *work) {
    if (work->kind == CU_GRAPH_NODE_TYPE_KERNEL)
        host_self->launches++;
    if (work->kind != CU_GRAPH_NODE_TYPE_MEMCPY)
        return;
    struct box box = work->transfer.box;
    size_t size = box.width * box.height * box.depth;
    bool from_device = work->transfer.from.place == SIDE_DEVICE;
    if (work->transfer.to.place == SIDE_DEVICE)
        *(from_device ? &host_self->dtod_bytes : &host_self->htod_bytes) += size;
    else if (from_device)
        host_self->dtoh_bytes += size;
}

CUresult queue_add(struct stream *stream, struct work *work) {
    if (!stream->has_worker) {
        if (!thread_spawn(worker, stream)) {
            free(work->data);
            return CUDA_ERROR_OPERATING_SYSTEM;
        }
        stream->has_worker = true;
        DL_APPEND(busy, stream);
    }
    work->ticket = ++last_ticket;
    work->next = NULL;
    if (!work->context)
        work->context = stream->context;
    if (work->kind == CU_GRAPH_NODE_TYPE_EVENT_RECORD ||
        work->kind == CU_GRAPH_NODE_TYPE_WAIT_EVENT)
        event_work_bind(work, stream);
    count(work);
    slow_count += work->slow;

    struct work *queued = must_copy(work, sizeof *work);
    *(stream->head ? &stream->tail->next : &stream->head) = queued;
    stream->tail = queued;
    if (++stream->length > MAX_LENGTH)
        await_stream(stream, stream->head->ticket + MAX_LENGTH / 2);
    return CUDA_SUCCESS;
}
