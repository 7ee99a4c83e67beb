/* Units and small helpers that every part uses. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
/* Marks a variable for which `end` is called, with its address, when its block is left. */
#define SCOPED(end) __attribute__((cleanup(end), unused))
/* A preloaded library is part of the initial image, so its thread-locals need no look-up call. */
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* Subtracts, stopping at zero. */
static inline uint64_t excess(uint64_t amount, uint64_t over) {
    return amount > over ? amount - over : 0;
}

/* Calls `begin` now, and `end` when the block is left. */
#define PAIRED_SCOPE(name, begin, end)                                                             \
    begin();                                                                                       \
    SCOPED(paired_scope_end) void (*const name)(void) = end

static inline void paired_scope_end(void (*const *end)(void)) {
    (*end)();
}

/* True the first time that this place in the code is reached, for a line that is said once. */
#define FIRST_TIME()                                                                               \
    __extension__({                                                                                \
        static _Atomic bool reached;                                                               \
        !atomic_exchange(&reached, true);                                                          \
    })

/* Makes room for one more item. `array` is the address of the pointer to the items. */
bool array_make_room(void *array, size_t count, size_t *capacity, size_t item_size);
