/* The process that holds the pool's extents, so that they outlive the servers that made them.
 * server.h is its loop and its connections, listener.h its socket, and pool.h the
 * extents. It has no CUDA context: an open descriptor is all that keeps GPU memory alive.
 *
 * May call: base, settings, rules, arbiter.
 *
 * Lock: none, since it has one thread. */
