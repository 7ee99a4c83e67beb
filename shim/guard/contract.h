/* What a cuBLAS call promises about the kernels that it launches: they write its output and its
 * workspace, and read its inputs. That holds for one launch and not for a slot, since a slot may
 * carry an input in one call and the output in the next. */
#pragma once

#include "shim/guard/kernel.h"
#include "shim/rules/verdict.h"

struct range {
    CUdeviceptr address;
    size_t size;
};

struct contract {
    CUdeviceptr inputs[3], output;
    struct range workspace;
    bool complete; /* it writes nothing else, so any other word is an input or stale */
};

/* Of the call that this thread is in, or NULL. */
extern THREAD_LOCAL const struct contract *contract_in_force;

/* These three are called without the lock. */
void contract_set_workspace(const void *handle, struct range workspace);
struct contract contract_of_blas(const void *handle, const void *a, const void *b,
                                 const void *output);
enum claim contract_claim(const struct contract *contract, CUdeviceptr address);

/* A captured launch is guarded when its graph runs, long after the call. So its claims are kept, by
 * slot and address. Keeping one fails without memory. */
bool contract_keep_claim(const struct kernel *kernel, uint16_t word, CUdeviceptr address);
enum claim contract_kept_claim(const struct kernel *kernel, uint16_t word, CUdeviceptr address);

/* A claim lasts while a graph holds it. The open captures are one more holder, and the first. */
#define OPEN_CAPTURES ((const void *)1)
void contract_share_claims(const void *holder, CUgraph graph);
void contract_drop_claims(const void *holder);
