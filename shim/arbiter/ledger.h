/* The ledger: a file in shared memory with one row for each live process. It informs waiters and
 * `status`. No byte of weights depends on it.
 *
 * Row i lies at offset i * LEDGER_ROW_SIZE, and counts only while its byte of the lock file is
 * held. Each row has its own version and checksum, so damage and other versions cost single rows.
 * The file is read and written, never mapped: cutting it short must not raise SIGBUS in a server.
 */
#ifndef WEIGHTPOOL_ARBITER_LEDGER_H
#define WEIGHTPOOL_ARBITER_LEDGER_H

#include "shim/arbiter/lock.h"
#include "shim/arbiter/protocol.h"
#include "shim/rules/reason.h"

#define LEDGER_VERSION 1
#define LEDGER_ROW_SIZE 8192
#define LEDGER_ROWS 4096
#define LEDGER_GPUS 16
#define LEDGER_REASONS 21

enum process_state {
    PROCESS_STARTING,
    PROCESS_WAITING,
    PROCESS_LOADING,
    PROCESS_READY,
    PROCESS_PRIVATE,
    PROCESS_STANDBY,
    PROCESS_STATE_COUNT
};

extern const char *const process_state_names[PROCESS_STATE_COUNT];

struct ledger_gpu {
    struct gpu_id id;
    uint64_t ordinal;
    int64_t writer_locks[2]; /* the bytes that it holds as this GPU's writer, or 0 */
    uint64_t shared_bytes, private_bytes, deferred_bytes, mappings, uploaded_bytes, skipped_bytes;
    /* By enum reason. They add up to private_bytes, plus large allocations left to the driver. */
    uint64_t unshared[LEDGER_REASONS];
    uint64_t swapped_bytes; /* the part of all that is swapped out, while the process sleeps */
    uint64_t host_bytes;    /* the part of private_bytes that host memory stands in for */
    uint64_t knows_bounds;  /* of the tensors in its weights; older libraries leave 0 here */
};

/* What the first release neither writes nor reads. It is all zero in a row of that release. */
struct ledger_extension {
    uint64_t checksum;    /* of the rest of this struct, seeded with the row's */
    struct digest client; /* its name at the keeper */
    uint64_t has_tensors, finds_weights;
    uint64_t spare[123];
};

struct ledger_row {
    uint64_t checksum; /* of the rest of this struct, up to the extension */
    uint32_t version;
    int32_t pid; /* in its own namespace, so for display only */
    uint32_t state;
    uint32_t gpu_count;
    uint64_t progress; /* grows while it loads or settles */
    /* The keeper's count of commit requests that it has carried out, and the last that failed. */
    uint64_t commits_done, commit_failed;
    uint64_t settles, detaches, trials;
    struct digest model;
    char label[LABEL_CAPACITY];
    char command[512];
    char trouble[512]; /* empty if there is none */
    struct ledger_gpu gpus[LEDGER_GPUS];
    struct ledger_extension extension;
};

WIRE_SIZE(ledger_gpu, 280);
WIRE_SIZE(ledger_extension, 1024);
WIRE_SIZE(ledger_row, 5848 + sizeof(struct ledger_extension));
_Static_assert(sizeof(struct ledger_row) <= LEDGER_ROW_SIZE, "rows must not overlap");
_Static_assert(REASON_COUNT <= LEDGER_REASONS, "a row must have room for every reason");

/* A process's claim on a row. All zero means none. */
struct ledger_seat {
    struct lock lock;
    int64_t index;
    uint64_t checksum; /* of what it wrote last */
};

enum ledger_outcome {
    LEDGER_WRITTEN,
    LEDGER_REPAIRED,
    LEDGER_FAILED
};

/* Takes a row, giving up any that it had in a lock file that is gone. */
bool ledger_claim(struct ledger_seat *seat, const struct directory *directory,
                  struct failure *failure);

/* Sets the row's version and checksum, and writes it unless the file holds it already. */
enum ledger_outcome ledger_write(struct ledger_seat *seat, const struct directory *directory,
                                 struct ledger_row *row, struct failure *failure);

/* Sets its checksums. */
void ledger_row_seal(struct ledger_row *row);

/* Whether bytes from the file are a row of this version. Its fields are then in range, and its
 * strings end. */
bool ledger_row_is_valid(const struct ledger_row *row);

/* Calls `visit` for each live process's row. Returns how many such rows could not be read. */
size_t ledger_visit(const struct directory *directory,
                    void (*visit)(const struct ledger_row *row, void *argument), void *argument);

/* Older releases take a row in a state that they do not know for damage, so this one has no number.
 */
#define SWAPPED_STATE_NAME "swapped"

bool ledger_is_swapped(const struct ledger_row *row);
const char *ledger_state_name(const struct ledger_row *row);

static inline bool ledger_is_writer(const struct ledger_gpu *gpu) {
    return gpu->writer_locks[0] || gpu->writer_locks[1];
}

#endif
