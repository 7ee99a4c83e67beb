// How long memory that was given up still counts as used.
#include "tests/conformance/experiments/experiment.h"

#include <signal.h>
#include <unistd.h>

#define PIECE (64 * MIB)

enum {
    PIECES = 8,
    PATIENCE_SECONDS = 5,
};

static void say_return(const char *event, size_t held, double start) {
    const double returned = clock_seconds();
    bool back = false;
    while (!(back = gpu_used_bytes() + (PIECES - 1) * PIECE < held) &&
           clock_seconds() < start + PATIENCE_SECONDS)
        usleep(200);
    say("%s: the call took %.2f ms, and the memory was %s %.2f ms later", event,
        (returned - start) * 1e3, back ? "free" : "STILL NOT free",
        (clock_seconds() - returned) * 1e3);
}

static void hold_memory(int channel, const void *unused) {
    (void)unused;
    channel_await(channel);
    gpu_open();
    vmm_map_new(PIECES, PIECE);
    channel_notify(channel);
    pause();
}

void experiment_late_free(void) {
    struct child holder = child_start(hold_memory, NULL, PEER_SECONDS);
    gpu_open();
    CUdeviceptr address = gpu_allocate(PIECES * PIECE);
    size_t held = gpu_used_bytes();
    double start = clock_seconds();
    REQUIRE_CUDA(cuMemFree(address));
    say_return("cuMemFree", held, start);

    address = vmm_map_new(PIECES, PIECE);
    held = gpu_used_bytes();
    start = clock_seconds();
    REQUIRE_CUDA(cuMemUnmap(address, PIECES * PIECE));
    say_return("unmapping released handles", held, start);

    int descriptors[PIECES];
    for (size_t i = 0; i < PIECES; i++) {
        vmm_handle handle = vmm_create(PIECE);
        descriptors[i] = vmm_export(handle);
        REQUIRE_CUDA(cuMemRelease(handle));
    }
    held = gpu_used_bytes();
    start = clock_seconds();
    for (size_t i = 0; i < PIECES; i++)
        close(descriptors[i]);
    say_return("closing the last descriptors", held, start);

    const size_t alone = gpu_used_bytes();
    channel_notify(holder.channel);
    channel_await(holder.channel);
    start = clock_seconds();
    kill(holder.pid, SIGKILL);
    // Its context has to come back too.
    say_return("killing a process", alone + PIECES * PIECE, start);
    child_kill(holder);
}
