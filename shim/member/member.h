

/* This process as a member of a pool. The first large allocation joins the directory, tries the
 * GPU and waits for the writer (first_use.h). From then on a thread keeps the ledger's row and
 * the connection to the keeper alive, and hears orders (heartbeat.h). Another runs the jobs
 * (worker.h).
 *
 * May call: base, settings, gpu, rules, arbiter, trace, client, sync, space, load, guard, find,
 * settle, swap.
 *
 * Lock: called without the memory lock, since it may wait for other processes. */
