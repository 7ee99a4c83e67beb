// Runs the experiments: all, or those whose names match the pattern given as the argument.
// The exit status is 1 if one could not be carried out, whatever the answers are.
#include "tests/conformance/experiments/experiment.h"

#include <fnmatch.h>
#include <stdio.h>

enum {
    EXPERIMENT_SECONDS = 60
};

enum needs {
    NOTHING,
    CONTAINED_FAULTS, // it may fault, so it does not run under MPS
    UNUSED_GPU,       // no process of ours may keep the GPU up meanwhile
};

struct experiment {
    const char *name;
    void (*run)(void);
    enum needs needs;
    const char *question;
};

// Those that matter most to weightpool come first, in case time runs out.
static const struct experiment EXPERIMENTS[] = {
    {"orphaned-descriptor", experiment_orphaned_descriptor, UNUSED_GPU,
     "Does a descriptor keep its memory when no process with a context is left?"},
    {"host-writes", experiment_host_writes, CONTAINED_FAULTS,
     "What becomes of a copy, fill or stream write into a read-only mapping?"},
    {"prefix-map", experiment_prefix_map, NOTHING, "Can a part of a handle be mapped?"},
    {"capture-breakers", experiment_capture_breakers, NOTHING,
     "Which calls fail during a global capture, and which ruin it?"},
    {"sharing-time", experiment_sharing_time, NOTHING,
     "How long does it take to export, import and map 1 GiB?"},
    {"read-speed", experiment_read_speed, NOTHING,
     "Do kernels read imported read-only memory as fast as ordinary memory?"},
    {"lookup", experiment_lookup, NOTHING,
     "What does cuGetProcAddress say to a bad name, and are its pointers the exported symbols?"},
    {"library-launches", experiment_library_launches, NOTHING,
     "Does a hook see every kernel that cuBLAS launches, and does each tell its parameters?"},
    {"kernel-write", experiment_kernel_write, CONTAINED_FAULTS,
     "Does this platform enforce read-only on imported memory?"},
    {"partial-ranges", experiment_partial_ranges, NOTHING,
     "Which ranges that are not whole mappings do set access, unmap and address free accept?"},
    {"remap-waits", experiment_remap_waits, CONTAINED_FAULTS,
     "Do set access and unmap wait for a running kernel, and does it survive them?"},
    {"free-waits", experiment_free_waits, NOTHING,
     "Does cuMemFree wait for a kernel on a non-blocking stream?"},
    {"context-reset", experiment_context_reset, CONTAINED_FAULTS,
     "Do mappings and their access rights survive a reset of the primary context?"},
    {"fresh-memory", experiment_fresh_memory, NOTHING, "Does a new handle read as zeros?"},
    {"holder-cost", experiment_holder_cost, NOTHING,
     "What does a holder without a context cost, and can it import and export again?"},
    {"descriptor-nature", experiment_descriptor_nature, NOTHING,
     "Is an exported descriptor close-on-exec, and what can be imported in its place?"},
    {"pointer-attributes", experiment_pointer_attributes, NOTHING,
     "How do the attributes of a VMM pointer differ from an ordinary one's?"},
    {"shaped-copies", experiment_shaped_copies, CONTAINED_FAULTS,
     "Do 2D, 3D and batch operations work where a row straddles two handles?"},
    {"accounting", experiment_accounting, NOTHING,
     "To which process does NVML, and so nvidia-smi, charge shared memory?"},
    {"texture", experiment_texture, CONTAINED_FAULTS,
     "Can a linear texture span two read-only handles?"},
    {"tensor-map", experiment_tensor_map, CONTAINED_FAULTS,
     "Can a tensor memory accelerator (TMA) load span two read-only handles?"},
    {"storage", experiment_storage, CONTAINED_FAULTS,
     "Can cuFile read into VMM memory, and does read-only stop it?"},
};

static const char *const LEFT_OUT[] = {
    "Whether the limit on mappings is host-wide: reaching it would starve every CUDA program here.",
    "An orphaned descriptor under the other persistence mode: that is a setting of the card.",
    "RDMA into VMM memory: it needs a network card and a peer.",
    "Launches by cuDNN and Triton: they need their own build tools; cuBLAS stands for libraries.",
};

static void experiment_main(int channel, const void *experiment) {
    (void)channel;
    ((const struct experiment *)experiment)->run();
}

static void check_faults_are_contained(int channel, const void *unused) {
    (void)channel, (void)unused;
    skip_unless_faults_are_contained();
}

// Says whether it was carried out, or skipped for a reason that it printed.
static bool experiment_run(const struct experiment *experiment) {
    printf("%s: %s\n", experiment->name, experiment->question);
    enum child_outcome outcome = CHILD_PASSED;
    // Asked in a process of its own, since an experiment may fork.
    if (experiment->needs == CONTAINED_FAULTS)
        outcome = child_wait(child_start(check_faults_are_contained, NULL, EXPERIMENT_SECONDS));
    if (outcome == CHILD_PASSED)
        outcome = child_wait(child_start(experiment_main, experiment, EXPERIMENT_SECONDS));

    bool completed = outcome == CHILD_PASSED || outcome == CHILD_SKIPPED;
    if (!completed)
        say("NO ANSWER: the experiment's process %s", child_outcome_text(outcome));
    putchar('\n');
    return completed;
}

int main(int argc, char **argv) {
    if (argc > 2)
        fatal("usage: experiments [PATTERN]");
    const char *pattern = argc == 2 ? argv[1] : "*";
    setvbuf(stdout, NULL, _IOLBF, 0);

    struct child bystander = {0};
    size_t chosen = 0, completed = 0;
    for (size_t i = 0; i < COUNT_OF(EXPERIMENTS); i++) {
        if (fnmatch(pattern, EXPERIMENTS[i].name, 0) != 0)
            continue;
        // Without persistence mode, the GPU would take seconds to start again for every process.
        if (EXPERIMENTS[i].needs == UNUSED_GPU)
            REQUIRE(!bystander.pid);
        else if (!bystander.pid)
            bystander = bystander_start();
        chosen++;
        completed += experiment_run(&EXPERIMENTS[i]);
    }
    if (chosen == 0)
        fatal("no experiment's name matches '%s'", pattern);
    if (bystander.pid)
        child_kill(bystander);

    puts("Left out:");
    for (size_t i = 0; i < COUNT_OF(LEFT_OUT); i++)
        say("%s", LEFT_OUT[i]);
    return completed != chosen;
}
