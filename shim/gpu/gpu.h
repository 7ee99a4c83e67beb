/* The CUDA driver as we use it. driver.h has the table of calls that bypass our hooks, and makes
 * and maps physical memory. spans.h reads the driver's descriptions of copies and graph nodes.
 * Nothing here remembers an allocation.
 *
 * May call: base.
 *
 * Lock: none. */
