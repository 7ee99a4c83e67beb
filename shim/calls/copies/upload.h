/* First writes from the host: digested, and skipped where the pool has them. */
#ifndef WEIGHTPOOL_CALLS_COPIES_UPLOAD_H
#define WEIGHTPOOL_CALLS_COPIES_UPLOAD_H

struct upload;

/* After the driver's copy, outside the gate and without the lock. */
void upload_finish(struct upload *upload);

#endif
