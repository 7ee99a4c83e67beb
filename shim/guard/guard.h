

/* Keeps kernels from writing to shared weights. A GPU has no copy-on-write, so a write to a
 * read-only page would end the process. The guard knows where each kernel's arguments can hold
 * pointers (kernel.h, tensor_map.h), and lists what a launch or a graph points to (uses.h). What a
 * pointer can reach (target.h) is made private first (enforce.h), unless there is evidence that it
 * only reads: from the kernel's name or the pool (slot.h), from the cuBLAS call around the launch
 * (contract.h), or from a trial (trial.h), which compares the memory before and after (sample.h).
 *
 * May call: base, settings, gpu, rules, arbiter, trace, client, sync, space, load.
 *
 * Lock: the memory lock. The scan of a launch runs without it, inside the gate. */
