#include "shim/rules/extent_state.h"

#include <stdint.h>

#define NEVER EXTENT_FORBIDDEN

enum extent_state extent_after(enum extent_state state, enum extent_event event) {
    /* clang-format off */
    static const uint8_t next[EXTENT_STATE_COUNT][EXTENT_EVENT_COUNT] = {
        /*                  attach         take            seal           unseal          commit         withdraw       loan */
        [EXTENT_HELD]    = {EXTENT_SHARED, EXTENT_PRIVATE, NEVER,         NEVER,          NEVER,         NEVER,         NEVER},
        [EXTENT_PRIVATE] = {NEVER,         EXTENT_PRIVATE, EXTENT_SEALED, NEVER,          NEVER,         NEVER,         NEVER},
        [EXTENT_SEALED]  = {NEVER,         NEVER,          EXTENT_SEALED, EXTENT_PRIVATE, EXTENT_SHARED, NEVER,         NEVER},
        [EXTENT_SHARED]  = {NEVER,         NEVER,          NEVER,         NEVER,          EXTENT_SHARED, EXTENT_SEALED, EXTENT_HELD},
    };
    /* clang-format on */
    return next[state][event];
}
