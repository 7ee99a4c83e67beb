/* The digests of whole pages, wherever they lie. hashing.h takes pages in host memory. kernel.h
 * takes pages on a GPU and digests them there, and read_back.h copies them to the host where that
 * kernel cannot run. All three give the same digest. Nothing here remembers an allocation.
 *
 * May call: base, gpu, rules.
 *
 * Lock: none. */
