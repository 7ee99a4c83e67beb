

/* Keeps kernels from writing to shared weights. A GPU has no copy-on-write, so a write to a
 * read-only page would end the process. The guard knows where each kernel's arguments can hold
 * pointers (kernel.h), lists what a launch or a graph points to (uses.h), and makes that memory
 * private first unless the slot is trusted to only read. A slot earns that trust in a trial
 * (trial.h).
 *
 * May call: base, settings, gpu, rules, arbiter, trace, client, sync, space, load.
 *
 * Lock: the memory lock. The scan of a launch runs without it, inside the gate. */
