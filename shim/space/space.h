

/* The address space that we manage, and all that lies behind it. The arena is one reservation of
 * GPU addresses. Each large allocation of the program gets a range of it, divided into pages. A
 * page records what is known of its contents. An extent is one physical handle behind a run of
 * pages, and records who else may map it. The two are separate because contents are compared
 * page by page, while the driver shares whole handles.
 *
 * Only this layer writes the fields of a page, an extent or an allocation. Higher layers read
 * them freely, and call a function here to change one.
 *
 * May call: base, settings, gpu, rules, digest, arbiter, trace, client, sync.
 *
 * Lock: the memory lock. A launch reads the atomic fields without it, from inside the gate. */
