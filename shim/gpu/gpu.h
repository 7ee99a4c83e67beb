/* The CUDA driver as we use it. driver.h is the table of calls that bypass our hooks, vmm.h
 * makes and maps physical memory, and spans.h reads the driver's descriptions of copies and
 * graph nodes. Nothing here remembers an allocation.
 *
 * May call: base.
 *
 * Lock: none. */
