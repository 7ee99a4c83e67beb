// Runs the experiments: all, or those whose names match the pattern given as the argument.
// With --list it prints each one's name and what it needs of the GPU check instead.
// The exit status is 1 if one could not be carried out, whatever the answers are.
#include "tests/conformance/experiments/experiment.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

enum {
    EXPERIMENT_SECONDS = 60
};

enum needs {
    NOTHING = 0,
    CONTAINED_FAULTS = 1, // it may fault, so it does not run under MPS
    IDLE_GPU = 2,         // it measures memory or time
    UNUSED_GPU = 4,       // no process of ours may keep the GPU up meanwhile
    HARDWARE = 8,         // the simulator has no model of what is asked
};

struct experiment {
    const char *name;
    void (*run)(void);
    unsigned needs;
    const char *question;
};

// Those that matter most to weightpool come first, in case time runs out.
static const struct experiment EXPERIMENTS[] = {
    {"orphaned-descriptor", experiment_orphaned_descriptor, UNUSED_GPU,
     "Does a descriptor keep its memory when no process with a context is left?"},
    {"host-writes", experiment_host_writes, CONTAINED_FAULTS,
     "What becomes of a copy, fill or stream write into a read-only mapping?"},
    {"product-handles", experiment_product_handles, CONTAINED_FAULTS,
     "Does sharing work with weightpool's flags on a handle, in a reservation of weightpool's "
     "size?"},
    {"no-context", experiment_no_context, NOTHING,
     "Do the virtual memory calls work in a thread that has no current context?"},
    {"pageable-pointers", experiment_pageable_pointers, HARDWARE,
     "What do pointer queries say of pageable memory, which the GPU may be able to reach?"},
    {"host-backed", experiment_host_backed, CONTAINED_FAULTS | IDLE_GPU | HARDWARE,
     "Can a handle of host memory stand in for one of device memory, beside one, and how fast is "
     "it?"},
    {"host-pageable", experiment_host_pageable, CONTAINED_FAULTS | HARDWARE,
     "Does a pageable copy work if it starts in a host-backed page?"},
    {"node-handles", experiment_node_handles, HARDWARE,
     "By which handles does a captured node name its kernel?"},
    {"late-free", experiment_late_free, IDLE_GPU | HARDWARE,
     "How late does memory come back after a free, a close or a death?"},
    {"uploads", experiment_uploads, IDLE_GPU | HARDWARE,
     "Is an upload from a file mapping faster if several threads stage it through pinned buffers?"},
    {"prefix-map", experiment_prefix_map, NOTHING, "Can a part of a handle be mapped?"},
    {"capture-breakers", experiment_capture_breakers, NOTHING,
     "Which calls fail during a global capture, and which ruin it?"},
    {"sharing-time", experiment_sharing_time, IDLE_GPU,
     "How long does it take to export, import and map 1 GiB?"},
    {"read-speed", experiment_read_speed, IDLE_GPU | HARDWARE,
     "Do kernels read imported read-only memory as fast as ordinary memory?"},
    {"lookup", experiment_lookup, NOTHING,
     "What does cuGetProcAddress say to a bad name, and are its pointers the exported symbols?"},
    {"library-launches", experiment_library_launches, HARDWARE,
     "Does a hook see every kernel that cuBLAS, cuBLASLt and cuDNN launch, and does each tell its "
     "parameters?"},
    {"kernel-write", experiment_kernel_write, CONTAINED_FAULTS,
     "Does this platform enforce read-only on imported memory?"},
    {"partial-ranges", experiment_partial_ranges, NOTHING,
     "Which ranges that are not whole mappings do set access, unmap and address free accept?"},
    {"remap-waits", experiment_remap_waits, CONTAINED_FAULTS | IDLE_GPU,
     "Do set access and unmap wait for a running kernel, and does it survive them?"},
    {"free-waits", experiment_free_waits, IDLE_GPU,
     "Does cuMemFree wait for a kernel on a non-blocking stream?"},
    {"context-reset", experiment_context_reset, CONTAINED_FAULTS,
     "Do mappings and their access rights survive a reset of the primary context?"},
    {"fresh-memory", experiment_fresh_memory, NOTHING, "Does a new handle read as zeros?"},
    {"holder-cost", experiment_holder_cost, IDLE_GPU | HARDWARE,
     "What does a holder without a context cost, and can it import and export again?"},
    {"descriptor-nature", experiment_descriptor_nature, NOTHING,
     "Is an exported descriptor close-on-exec, and what can be imported in its place?"},
    {"pointer-attributes", experiment_pointer_attributes, NOTHING,
     "How do the attributes of a VMM pointer differ from an ordinary one's?"},
    {"shaped-copies", experiment_shaped_copies, CONTAINED_FAULTS,
     "Do 2D, 3D and batch operations work where a row straddles two handles?"},
    {"accounting", experiment_accounting, IDLE_GPU | HARDWARE,
     "To which process does NVML, and so nvidia-smi, charge shared memory?"},
    {"texture", experiment_texture, CONTAINED_FAULTS | HARDWARE,
     "Can a linear texture span two read-only handles?"},
    {"tensor-map", experiment_tensor_map, CONTAINED_FAULTS | HARDWARE,
     "Can a tensor memory accelerator (TMA) load span two read-only handles?"},
    {"storage", experiment_storage, CONTAINED_FAULTS | HARDWARE,
     "Can cuFile read into VMM memory, and does read-only stop it?"},
};

static void experiment_main(int channel, const void *experiment) {
    (void)channel;
    ((const struct experiment *)experiment)->run();
    trials_require_carried_out();
}

static void check_needs(int channel, const void *argument) {
    (void)channel;
    const struct experiment *experiment = argument;
    if (experiment->needs & CONTAINED_FAULTS)
        skip_unless_faults_are_contained();
    if (experiment->needs & HARDWARE && gpu_is_simulated())
        say("THE SIMULATOR CANNOT ANSWER THIS. What follows only shows that the experiment runs.");
}

// Says whether it was carried out, or skipped for a reason that it printed.
static bool experiment_run(const struct experiment *experiment) {
    printf("%s: %s\n", experiment->name, experiment->question);
    enum child_outcome outcome = CHILD_PASSED;
    // Asked in a process of its own, since an experiment may fork.
    if (experiment->needs & (CONTAINED_FAULTS | HARDWARE))
        outcome = child_wait(child_start(check_needs, experiment, EXPERIMENT_SECONDS));
    if (outcome == CHILD_PASSED)
        outcome = child_wait(child_start(experiment_main, experiment, EXPERIMENT_SECONDS));

    bool completed = outcome == CHILD_PASSED || outcome == CHILD_SKIPPED;
    if (outcome == CHILD_SKIPPED)
        puts("[  SKIPPED ]"); // as cmocka marks a fact
    if (!completed)
        say("NO ANSWER: the experiment's process %s", child_outcome_text(outcome));
    putchar('\n');
    return completed;
}

static void list_experiments(void) {
    for (size_t i = 0; i < COUNT_OF(EXPERIMENTS); i++)
        printf("%s%s%s\n", EXPERIMENTS[i].name, EXPERIMENTS[i].needs & IDLE_GPU ? " alone" : "",
               EXPERIMENTS[i].needs & UNUSED_GPU ? " unused-gpu" : "");
}

int main(int argc, char **argv) {
    if (argc > 2)
        fatal("usage: experiments [PATTERN | --list]");
    const char *pattern = argc == 2 ? argv[1] : "*";
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (strcmp(pattern, "--list") == 0) {
        list_experiments();
        return 0;
    }

    struct child bystander = {0};
    size_t chosen = 0, completed = 0;
    for (size_t i = 0; i < COUNT_OF(EXPERIMENTS); i++) {
        if (fnmatch(pattern, EXPERIMENTS[i].name, 0) != 0)
            continue;
        // Without persistence mode, the GPU would take seconds to start again for every process.
        if (EXPERIMENTS[i].needs & UNUSED_GPU)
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
    return completed != chosen;
}
