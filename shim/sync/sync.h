/* What keeps the program's threads, ours and the GPU out of each other's way. It owns the memory
 * lock, the facts that fast paths read without it, the gate that holds back submissions, the
 * drain that brings the GPU to rest, and the lists of devices, contexts and open captures.
 *
 * May call: base, settings, gpu, rules, digest, arbiter, trace, client.
 *
 * Lock: the memory lock, unless a header says otherwise.
 *
 * The order of all the library's locks. A thread that holds one may only take those further down.
 *
 *    1  binding           preload/binding.c    the driver's table is published once
 *    2  first allocation  sync/device.h        held through the election, for each GPU
 *       primary context   calls/objects/       one retain, release or reset, for each GPU
 *    3  joining           member/member.c      the first row of the ledger
 *       waking            swap/swap.c          one submission waits for the turn
 *    4  the job           sync/lock.h          one settle, look, sleep or wake at a time
 *    5  the memory lock   sync/lock.h          the arena, devices, kernels, trials and graphs
 *    6  the gate          sync/gate.h          being inside it, or having closed it
 *    7  the row           client/neighbours.c  what the process says in the ledger
 *    8  releases          client/requests.c    references that wait to be given back
 *    9  connection        client/client.c      one request at a time
 *   10  election          client/election.c    the writer's file locks
 *       failover          client/server.c      the active process's
 *
 * Every other mutex is innermost: none of the above is taken under it.
 *
 * Two things are outside the order. descriptor_hold_forks() is a read lock whose only writer,
 * fork(), gives up after a while. File locks are only ever tried, and their waiters poll. */
