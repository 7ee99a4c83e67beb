/* First writes from the host: digested, and skipped where the pool has them. */
#pragma once

struct upload;

/* After the driver's copy, outside the gate and without the lock. */
void upload_finish(struct upload *upload);
