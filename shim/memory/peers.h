/* Lets the program's other GPUs reach our memory.
 *
 * cuCtxEnablePeerAccess does not cover VMM memory, and even a plain copy between GPUs needs access.
 * So every GPU that has a context, and that the hardware connects, gets it. crossing.c
 * serves the others. */
#ifndef WEIGHTPOOL_MEMORY_PEERS_H
#define WEIGHTPOOL_MEMORY_PEERS_H

void peers_update(void);

#endif
