/* Helpers that know nothing of GPUs or of the pool: time, logging, digests, tables, threads,
 * descriptors, /proc and text. They run inside somebody else's process, so they leave its signals,
 * locale and stdio alone. shim/settings.h, the parsed environment, sits on top of them.
 *
 * May call: nothing.
 *
 * Lock: none. */
