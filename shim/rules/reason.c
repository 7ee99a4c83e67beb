#include "shim/rules/reason.h"

#define MARK "weightpool_mark_weights() shares weights that kernels made"

const struct reason_text reason_texts[REASON_COUNT] = {
    [REASON_NOT_UPLOADED] = {"not_uploaded", "was never uploaded from the host", MARK},
    [REASON_PARTLY_UPLOADED] = {"partly_uploaded", "is in pages that uploads only partly fill", 0},
    [REASON_PENDING] = {"pending", "is waiting for the next settle", 0},
    [REASON_REWRITTEN] = {"rewritten", "was filled, copied on the GPU or written twice",
                          "`weightpool commit` shares rewritten weights"},
    [REASON_KERNEL_WROTE] = {"kernel_wrote", "was changed by kernels", MARK},
    [REASON_KERNEL_MAY_WRITE] = {"kernel_may_write", "is within reach of a kernel that may write",
                                 0},
    [REASON_CONSTANT] = {"constant", "holds one repeated value", 0},
    [REASON_SMALL] = {"small", "came in a burst of under 32 MiB",
                      "`weightpool commit` shares small models"},
    [REASON_PINNED] = {"pinned", "is excluded, or exported for IPC or DMA", 0},
    [REASON_NO_ROOM] = {"no_room", "found no room on the GPU for a 64 MiB copy",
                        "leave more GPU memory free"},
    [REASON_NO_KEEPER] = {"no_keeper", "found no keeper to hold it", "run `weightpool doctor`"},
    [REASON_NO_MATCH] = {"no_match", "is not in the pool, and WEIGHTPOOL_MODE=read never commits",
                         "start a process in mode auto or write first"},
    [REASON_DRIVER_ERROR] = {"driver_error", "met an error of the driver",
                             "run `weightpool doctor`"},
    [REASON_OWN_MAPPINGS] = {"own_mappings", "is mapped by the program itself, with cuMemCreate",
                             "turn off PyTorch's expandable_segments or vLLM's sleep mode"},
    [REASON_MANAGED] = {"managed", "is managed memory",
                        "turn off unified memory (GGML_CUDA_ENABLE_UNIFIED_MEMORY in llama.cpp)"},
    [REASON_STREAM_ORDERED] = {"stream_ordered", "came from a stream-ordered pool",
                               "load weights first, from the default pool"},
    [REASON_OTHER_ALLOCATOR] = {"other_allocator", "is pitched memory or a CUDA array", 0},
    [REASON_TROUBLE] = {"trouble", "was left to the driver after trouble of weightpool's",
                        "run `weightpool doctor`"},
};
