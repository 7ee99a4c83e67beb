/* Every duration and size that the library and the keeper decide by, each with its reason. Times
 * are milliseconds. Capacities, and the sizes that formats fix, stay beside what they size. */
#pragma once

#include "shim/base/clock.h"
#include "shim/base/common.h"

/* -- What counts as weights -- */

/* Smaller allocations get no pages of their own: rounding them up would waste more than sharing
 * saves. */
#define SMALLEST_LARGE_ALLOCATION (4 * MIB)

/* Those of a load lie side by side in a slab. Smaller ones yet are biases and norms, which add up
 * to little and stay the driver's. */
#define SMALLEST_BLOCK (128 * KIB)

/* A size gets a slab once this much of it was uploaded. Its last page may waste as much. */
#define SHORTEST_SERIES (2 * MIB)

/* Beyond the first slab's, such pages are at most one part in this many of a load. */
#define SLAB_WASTE_SHARE 20

/* Each cut costs a handle or two, and a host has room for half a million mappings. */
#define SMALLEST_TENSOR_CUT_OUT (16 * MIB)

/* A burst of uploads under this is an input, not a model. */
#define SMALLEST_BURST (32 * MIB)

/* A request or a graph has a few large inputs at most, and a model has dozens of tensors. */
#define MOST_LARGE_INPUTS 4

/* Allocators leave smaller gaps than this between tensors. */
#define SMALLEST_HOLE (4 * KIB)

/* A larger fill is a cache being cleared. A smaller one is padding, and counts as an upload. */
#define SMALLEST_BULK_FILL (64 * KIB)

/* A page that is written in more parts than this is a scratch buffer. */
#define MOST_PIECES 1024

/* Smaller files on a command line are configuration, and do not name the model. */
#define SMALLEST_MODEL_FILE (16 * MIB)

/* A folder of data sets must not hold up the program. */
#define MOST_FOLDER_ENTRIES 4096

/* A file's times come from a coarse clock, and are set when a write begins. */
#define FILE_SECONDS_AT_REST 2

/* Asking about a smaller piece of a page takes longer than reading it. */
#define SMALLEST_RECALLED_PIECE (256 * KIB)

/* A framework registers gigabytes of fat binaries that are never paged in. Their kernels' names
 * are distinct anyway, so a large one is known by its size and this much of its start. */
#define FAT_BINARY_SAMPLE (16 * KIB)

/* -- When to settle -- */

/* No engine says when it has loaded. Uploads that pause for this long may be over. Memory that
 * is freed sooner after its upload held a request, and a tensor that lives longer is no activation.
 * The first launches of a request come within it, so one settle serves all their trials. */
#define QUIET_TIME SECOND

/* While memory waits to be written, a pause is more likely a slow disk than the end. Both are
 * under WRITER_STALL_LIMIT, and both end a wait between ranks that are writers of different
 * replicas. */
#define PATIENCE_UNWRITTEN (3 * SECOND)
#define PATIENCE_HALF_LOADED (5 * SECOND)

/* How often the worker looks while it waits for something that does not call it. */
#define WORKER_TICK 100

/* A stalled allocation is tried again soon, and then ever less often, since each try drains. */
#define SHORTEST_SETTLE_RETRY SECOND
#define LONGEST_SETTLE_RETRY (32 * SECOND)

/* One failure may pass, but a context that has faulted fails for good. */
#define MOST_SETTLE_FAILURES 3

/* A writer that cannot drain for this long resigns. Its waiters would give up by then, and each
 * newcomer would have to find that out again. */
#define WRITER_BUSY_LIMIT (10 * SECOND)

/* "Nothing is shared" is said only when a load is unlikely to follow. */
#define SILENCE_BEFORE_VERDICT (3 * SECOND)

/* A commit outwaits a capture or a long kernel, but the program may be waiting for it. */
#define COMMIT_PATIENCE (5 * SECOND)

/* A GPU that keeps cuMemGetInfo waiting for longer is serving, and is settled in the background. */
#define QUESTION_PATIENCE 100

/* This much is sealed before it is digested and given to the replica that waits for it. */
#define SEALED_AT_ONCE (4 * GIB)

/* However short the program's steps are, a closing of the gate may remap for this long. */
#define CLOSING_ALLOWANCE 10

/* A drain or a free may have to wait while this much is digested: enough pages to fill a large GPU,
 * or what takes the bus a few milliseconds. */
#define DIGESTED_AT_ONCE (512 * MIB)
#define READ_BACK_AT_ONCE (64 * MIB)

/* A settle stops after its current step, and exit must not hang if that step does. */
#define EXIT_PATIENCE (5 * SECOND)

/* -- The guard -- */

/* What the guard leaves private, the next settle shares again. Those are copies of weights, so
 * uploads that never pause must not put that off for ever. */
#define LONGEST_TRIAL (5 * SECOND)

/* A trial reads back twice what lies behind the weights in its reach, with the program held up. An
 * arena can be most of the card, so beyond this much the trial proves nothing. */
#define MOST_SPARE_BYTES_COMPARED GIB

/* Token ids, positions and the entries of block tables lie within this of zero. */
#define LARGEST_INDEX (UINT32_C(1) << 22)

/* A fault's mark outlasts the slowest restarts of a crash loop, and not the day's next release. */
#define FAULT_MARK_LIFE (3600 * SECOND)

/* -- Weights that kernels made -- */

/* Periods with reads. One could hold only the end of a request whose write came before the look. */
#define READS_BETWEEN_LOOKS 2

/* Weights are written once or twice after they are made, as by a merge. A cache goes on. */
#define MOST_SETBACKS 3

/* After this many periods with launches and no progress, what nothing has read is not in use. */
#define FRUITLESS_PERIODS 8

/* The periods that confirmed tensors wait for others, so that one settle serves them all. */
#define MOST_CLAIM_DELAY 3

/* What listening adds to a launch, which is too little to time. */
#define HEARD_LAUNCH_NANOSECONDS 100

/* -- Waits inside a call of the program -- */

/* The deadline for all waits of one call: for a busy GPU, for room, and for frees in a stream. */
#define CALL_PATIENCE (10 * SECOND)
#define CALL_RETRY_INTERVAL 2
/* Between two looks at what another process or the driver has to change. */
#define POLL_INTERVAL 10

/* A drain stalls the program, so it gives up early. Its limit doubles with each failure, or a
 * server with long queues would never be drained. */
#define SHORTEST_DRAIN (SECOND / 4)
#define LONGEST_DRAIN (2 * SECOND)

/* Waiting for the GPU on its own account, the library may hold up a thread for one part in this
 * many, and looking for weights may take as much. Beyond a first STALL_CREDIT, it pauses after a
 * failed drain until that holds again. */
#define STALL_SHARE 64
#define STALL_CREDIT LONGEST_DRAIN

/* A thread whose synchronise has returned waits this long at most for the gate to close. */
#define LONGEST_LULL 50

/* For the threads that the last closing held up to get through before the next. */
#define GATE_COURTESY 10

/* Most calls leave the gate within microseconds, so the closer yields before it sleeps. */
#define GATE_SPINS 200

/* A capture waits this long for a synchronise of ours. One that has not returned by then is
 * waiting for work that may itself depend on the capturing thread. */
#define CAPTURE_GRACE (SECOND / 2)

/* The same for a context that is about to be destroyed under such a synchronise. */
#define DESTROY_PATIENCE (2 * SECOND)

/* An asynchronous upload may wait only briefly for its stream. It yields before it sleeps. */
#define SOURCE_PATIENCE 100
#define SOURCE_SPINS 100

/* The exporter needs its memory lock to answer, which one of its calls may hold for
 * CALL_PATIENCE. */
#define IPC_DEADLINE (10 * SECOND)

/* How soon the exporter notices that the program has closed its socket. */
#define IPC_CHECK_INTERVAL 1000

/* A hole in the program's memory is fatal, so mapping the old handle back is tried this long. */
#define RESTORE_PATIENCE SECOND

/* -- A full card -- */

/* The keeper may not have heard yet of a process that was just killed. */
#define DEATH_NOTICE_LAG 100

/* How late the memory of closed descriptors and of dead processes may come back. */
#define EVICTION_LAG SECOND
#define DEATH_LAG (2 * SECOND)

/* One eviction gets time to show before more is thrown away. */
#define BETWEEN_EVICTIONS 100

/* Evicted at a time for a call whose need is unknown, such as loading a module. */
#define BLIND_EVICTION (256 * MIB)

/* -- Swapping -- */

/* A notice that is older is that of a stopped process. */
#define NOTICE_LIFE (3 * SECOND)

/* A turn lasts this many times the switch that began it, so switching takes a sixth of the card's
 * time at most. */
#define SWITCHES_IN_A_TURN 5

/* Moved in one step. A waker gets the room a step at a time, and other threads the lock. */
#define SWAPPED_AT_ONCE (256 * MIB)

/* After a failure to swap out, or to pause. */
#define SWAP_RETRY_INTERVAL (10 * SECOND)

/* -- Host memory and threads -- */

/* Under `ulimit -v` the arena takes at most this part of the addresses that are left. Rounded down
 * to a power of two, the multiple still leaves room for gaps and for memory that is being freed. */
#define ARENA_PART_OF_ADDRESSES 4
#define ARENA_TIMES_GPU_MEMORY 4

/* PyTorch reserves 9/8 of the card twice for each stream. The rest is kept for allocations. */
#define RESERVED_PART_OF_ARENA 2

/* For pages that arrive in pieces. A copy can leave a page open at each end, so there are two at
 * least. */
#define PAGE_BUFFER_BUDGET (48 * MIB)
#define FEWEST_PAGE_BUFFERS 2

/* Two chunks of this size take turns: one is copied from the GPU while the other is digested. */
#define READ_BACK_CHUNK (8 * MIB)

/* Less is digested sooner than a thread wakes. */
#define SMALLEST_PARALLEL_HASHING (2 * MIB)

/* More would only wait for memory. */
#define MOST_HASHING_THREADS 7

/* They stay from one tensor to the next, and leave when the load is over. */
#define HASHING_THREAD_LINGER SECOND

/* -- The election -- */

/* Every starting process holds the locks for a moment. A shorter wait was not for a load. */
#define SHORTEST_LOAD 150

/* A writer without progress for this long may be stopped, and the others go on alone. */
#define WRITER_STALL_LIMIT (10 * SECOND)

/* Between a waiter's lines, so that it neither looks hung nor floods the log. */
#define WAIT_REPORT_INTERVAL (5 * SECOND)

/* Writers can follow one another, as when one dies. But writers that share nothing must not make
 * a crowd start one by one. */
#define MOST_WRITER_WAITS 3

/* After the lock file is replaced, the active process needs a moment to take its lock again. */
#define RELOCK_GRACE (2 * SECOND)

/* -- A client and its keeper -- */

/* The keeper never blocks, so one that takes longer is stopped or stuck. */
#define REQUEST_DEADLINE (2 * SECOND)

/* For an NVML query, which is polled. Ollama gives a whole discovery process 3 s. */
#define VISIT_DEADLINE (SECOND / 2)

/* Enough for a keeper to start on a loaded host. */
#define KEEPER_START_DEADLINE (5 * SECOND)

/* A keeper that we start may lose to one that is just leaving, so another is started. */
#define KEEPER_START_INTERVAL (SECOND / 2)

/* How stale a ledger row may be. */
#define HEARTBEAT_INTERVAL 200

/* A lost keeper is replaced soon. One that cannot start is tried ever less often. */
#define SHORTEST_RECONNECT (SECOND / 2)
#define LONGEST_RECONNECT (4 * SECOND)

/* A deleted directory is noticed in several ways within this time, and gets one line. */
#define SAME_ACCIDENT_WINDOW (5 * SECOND)

/* How soon the keeper notices that its socket or lock file was deleted, or that a card runs short.
 */
#define LISTENER_CHECK_INTERVAL 100

/* How soon it notices a program without the preload. That has to make a context before it can
 * allocate, which takes longer than two of these. */
#define ARRIVAL_CHECK_INTERVAL 50

/* For a member's context to show in the driver's list, on a host that is starting many. */
#define CONTEXT_PATIENCE (10 * SECOND)

/* A keeper that a client started outlasts the gap between two clients, and then leaves. */
#define EMPTY_KEEPER_LINGER (2 * SECOND)

/* A connection that never says HELLO must not hold a descriptor for ever. */
#define GREETING_PATIENCE (5 * SECOND)

/* Between the keeper's checks of its clients' tokens. A dying process's socket may close before
 * its token is free, so a hang-up starts with the shorter pause. A forked child may keep the
 * socket open, so the checks never stop. */
#define SHORTEST_LIVENESS_PAUSE 2
#define LONGEST_LIVENESS_PAUSE 200

/* A model's extents leave together, the driver frees each while it is closed, and requests have a
 * deadline. */
#define MOST_CLOSES_AT_ONCE 16

/* A page that more extents than this have in common, such as one of zeros, tells nothing about its
 * neighbours, and a request must not take long. */
#define MOST_CANDIDATES 256

/* The answer to an eviction waits for its descriptors to close, but stays within its deadline. */
#define LONGEST_EVICTION (REQUEST_DEADLINE / 2)
