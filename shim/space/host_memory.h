/* Host memory as the last resort. Sharing promises memory that may not be there: a deferred
 * allocation, weights that were counted as free, the right to write to shared weights. When such a
 * promise falls due on a full card, an extent gets host memory instead, which is slow and right.
 * settle/move_back.h ends that when there is room. */
#ifndef WEIGHTPOOL_SPACE_HOST_MEMORY_H
#define WEIGHTPOOL_SPACE_HOST_MEMORY_H

#include "shim/sync/device.h"

/* What the calling thread is making memory for. */
enum need {
    NEED_CAN_FAIL,  /* a settle, an export, or an allocation that nobody promised */
    NEED_FIRST_TRY, /* a promise, for which room may yet be made */
    NEED_LAST_TRY,
    NEED_OFF_THE_CARD, /* a promise, in a call that needs the room that is left there */
    NEED_DETOUR,       /* a cut, which wants host memory for a moment, and can do without */
};

/* Sets it until the end of the block. */
#define NEED_SCOPE(now) SCOPED(need_scope_end) const enum need need_scope = need_scope_begin(now)

enum need need_scope_begin(enum need need);
void need_scope_end(const enum need *outer);

/* Whether this thread is keeping a promise. */
bool host_memory_is_owed(void);

/* Whether it is time for the last resort. Once some is in use, nobody waits for room again. */
bool host_memory_is_due(void);

/* Whether it comes before the card. */
bool host_memory_comes_first(void);

/* Whether nothing else will do. */
bool host_memory_is_for_detour(void);

/* Whether the settings and the driver allow that much more. Says why not, once. */
bool host_memory_has_room(const struct device *device, uint64_t bytes);

/* Fails with out-of-memory, whatever the cause. */
CUresult host_memory_create(struct device *device, size_t bytes, vmm_handle *handle);
void host_memory_note_released(struct device *device, size_t bytes);

/* The rest of host memory's uses are swapping's (swap/backup.h). These say nothing themselves. */

/* Tries the driver, the first time. */
bool host_memory_works(const struct device *device, struct failure *failure);

/* How much more the settings allow. Fills `failure` if that is less than `wanted`. */
uint64_t host_memory_headroom(uint64_t wanted, struct failure *failure);

/* Whether they allow that much, once the backups that were only kept have made way. */
bool host_memory_allows(uint64_t bytes, struct failure *failure);

/* The cap can be a share of what the host has available, which may shrink. */
bool host_memory_is_over_cap(void);

CUresult host_memory_pin(const struct device *device, size_t bytes, vmm_handle *handle,
                         struct failure *failure);
void host_memory_count(int64_t backup_bytes);

/* The last answer of cuMemGetInfo counted this much as free only because it expected a match. */
void credit_note_given(struct device *device, uint64_t bytes);

/* The part of it that neither the pool nor the host has made good. */
uint64_t credit_left(const struct device *device);

/* That answer was `reported`, and counted on this much that neighbours would swap out. */
void credit_note_swappable(struct device *device, uint64_t bytes, uint64_t reported);

/* What an allocation is owed of it, if they have had work since. */
uint64_t credit_for_swappable(const struct device *device, uint64_t bytes);

#endif
