/* How bytes from the host become pages with known contents. It digests the source of an upload,
 * puts together pages that arrive in pieces, and matches deferred pages against the pool so that
 * their copy can be skipped. Any other write only gets its pages made private (access.h).
 *
 * May call: base, settings, gpu, rules, digest, arbiter, trace, client, sync, space.
 *
 * Lock: the memory lock, but for hashing, the host source and recall.h, which run without it. */
