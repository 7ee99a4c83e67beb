

/* What keeps the program's threads, ours and the GPU out of each other's way. It owns the memory
 * lock, the facts that fast paths read without it, the gate that holds back submissions, the
 * drain that brings the GPU to rest, and the lists of devices, contexts and open captures.
 *
 * May call: base, settings, gpu, rules, arbiter, trace, client.
 *
 * Lock: the memory lock, unless a header says otherwise. */
