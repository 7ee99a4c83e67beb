/* WEIGHTPOOL_VERIFY=file: the keeper remembers the digests of parts of files, which spares later
 * processes reading them. Both calls need no lock, and do nothing without the setting. */
#ifndef WEIGHTPOOL_LOAD_FILE_RECALL_H
#define WEIGHTPOOL_LOAD_FILE_RECALL_H

#include "shim/digest/hashing.h"
#include "shim/load/file/origin.h"

/* Before the hashing begins: fills in the facts that the keeper has. Returns what to pass to
 * recall_teach(), which is zero unless the rest will be worth remembering. */
struct origin recall_facts(struct hashing *hashing);

/* After the hashing has ended, while the bytes are still the program's source. */
void recall_teach(struct origin origin, const struct hashing *hashing);

#endif
