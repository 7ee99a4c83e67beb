/* The product's decisions, as plain functions over plain data: the life of a page and of an
 * extent, when to settle, what to share, what a trial shows, and what counts as free memory.
 * They read no global, no clock and no driver, so tests/unit checks them directly, and
 * `weightpool report` applies the same rules to a trace. thresholds.h has every limit, with its
 * reason.
 *
 * May call: base.
 *
 * Lock: none. */
