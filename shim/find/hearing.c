#include "shim/find/hearing.h"

#include "shim/guard/slot.h"

static _Atomic uint64_t launches;
static _Atomic bool blind;

static void hear_pointer(const struct kernel *kernel, uint16_t word, CUdeviceptr address,
                         enum claim claim, bool is_meant) {
    const enum pointer_use use = verdict_use(kernel->slots[word].evidence, claim,
                                             kernel->slots[word].first_use, kernel->outputs_named);
    if (use == USE_MAY_WRITE)
        tensors_hear(address, 1, OBJECT_TOUCHED);
    else if (use == USE_READS && is_meant)
        tensors_hear(address, 1, OBJECT_READ);
}

static bool hear_word(void *kernel, uint16_t word, CUdeviceptr address) {
    const struct contract *contract = contract_in_force;
    /* cuBLAS's other words only read too, but may be the operands of earlier calls. */
    bool is_meant = !contract;
    for (size_t i = 0; contract && i < LENGTH(contract->inputs); i++)
        is_meant |= address == contract->inputs[i];
    hear_pointer(kernel, word, address, contract ? contract_claim(contract, address) : CLAIM_NONE,
                 is_meant);
    return true;
}

void hear_launch(const struct kernel *kernel, void **parameters, void **extra) {
    atomic_fetch_add_explicit(&launches, 1, memory_order_relaxed);
    if (kernel->opaque)
        blind = true;
    else
        kernel_scan(kernel, parameters, extra, hear_word, (void *)kernel);
}

void hear_uses(const struct uses *uses) {
    launches += MAX(uses->count, 1);
    if (uses->opaque || uses->starved)
        blind = true;
    for (const struct use *use = uses->items; use < uses->items + uses->count; use++)
        if (use->kernel)
            hear_pointer(use->kernel, use->word, use->span.address, use->claim, !use->may_not_run);
        else if (use->span.access != ACCESS_READ)
            tensors_hear(use->span.address, use->span.size, OBJECT_TOUCHED);
}

struct hearing hearing_take(void) {
    return (struct hearing){atomic_exchange(&launches, 0), atomic_exchange(&blind, false)};
}
