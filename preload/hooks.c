/* The first door: an exported function for each row of the table. The other two lead here. */

/* Makes cuda.h declare every variant under its own symbol, and cudaTypedefs.h name the old ones. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>

#include "preload/binding.h"
#include "preload/newer_calls.h"
#include "preload/resolver.h"
#include "preload/shapes.h"

#define ENTRY(symbol, name, version, type, is_per_thread, risk, parameters, arguments, SHAPE, ...) \
    EXPORTED CUresult symbol parameters;                                                           \
    _Static_assert(__builtin_types_compatible_p(__typeof__(&(symbol)), type),                      \
                   #symbol " differs from " #type);                                                \
    CUresult symbol parameters {                                                                   \
        __attribute__((unused)) const bool per_thread = is_per_thread;                             \
        const bool reentered = binding_in_hook;                                                    \
        type next = binding_next[ENTRY_##symbol];                                                  \
        if (UNLIKELY(!next || reentered) && !(next = binding_route(ENTRY_##symbol)))               \
            return CUDA_ERROR_NOT_INITIALIZED;                                                     \
        CUresult result;                                                                           \
        binding_in_hook = true;                                                                    \
        if (UNLIKELY(reentered || !memory_active)) {                                               \
            result = next arguments;                                                               \
        } else {                                                                                   \
            SHAPE(next arguments, __VA_ARGS__);                                                    \
        }                                                                                          \
        binding_in_hook = reentered;                                                               \
        return result;                                                                             \
    }
#include "preload/entries.def"
#undef ENTRY

const struct entry entries[ENTRY_COUNT] = {
#define ENTRY(symbol, name, version, type, per_thread, risk, ...)                                  \
    {#symbol, name, version, per_thread, risk, symbol},
#include "preload/entries.def"
#undef ENTRY
};
