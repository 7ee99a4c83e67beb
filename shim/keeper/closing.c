#include "shim/keeper/closing.h"

#include <stdlib.h>
#include <unistd.h>

#include "shim/rules/thresholds.h"

static bool make_room(struct closing *closing) {
    if (closing->count < closing->capacity)
        return true;
    const size_t capacity = MAX(64, 2 * closing->capacity);
    int *grown = realloc(closing->waiting, capacity * sizeof *grown);
    if (!grown)
        return false;
    closing->waiting = grown;
    closing->capacity = capacity;
    return true;
}

void closing_add(struct closing *closing, int descriptor) {
    if (closing->closed >= MOST_CLOSES_AT_ONCE && make_room(closing)) {
        closing->waiting[closing->count++] = descriptor;
    } else {
        close(descriptor);
        closing->closed++;
    }
}

void closing_take_turn(struct closing *closing) {
    for (closing->closed = 0; closing->count && closing->closed < MOST_CLOSES_AT_ONCE;
         closing->closed++)
        close(closing->waiting[--closing->count]);
}

void closing_finish(struct closing *closing) {
    while (closing->count)
        closing_take_turn(closing);
    free(closing->waiting);
    *closing = (struct closing){0};
}
