#include "shim/calls/mappings/choice.h"

#include <string.h>

#include "shim/calls/memory/caller.h"
#include "shim/rules/page.h"
#include "shim/sync/capture.h"
#include "shim/sync/process.h"

THREAD_LOCAL bool choice_handle_came_first;

bool choice_creates_tensors_first(const void *caller) {
    return caller_is_in(caller, "torch_memory_saver");
}

bool choice_considers(size_t size, const void *caller) {
    return process.sharing && size_gets_pages(size) && !capture_forbids_allocation() &&
           !caller_communicates(caller);
}

bool choice_understands(const CUmemAllocationProp *properties) {
    static const CUmemAllocationProp plain;
    return properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
           properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           !properties->win32HandleMetaData && !properties->allocFlags.compressionType &&
           !properties->allocFlags.usage &&
           memcmp(properties->allocFlags.reserved, plain.allocFlags.reserved,
                  sizeof plain.allocFlags.reserved) == 0;
}
