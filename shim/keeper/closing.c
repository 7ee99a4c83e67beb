#include "shim/keeper/closing.h"

#include <stdlib.h>
#include <unistd.h>

#include "shim/base/common.h"
#include "shim/rules/thresholds.h"

void closing_add(struct closing *closing, int descriptor) {
    if (closing->closed >= MOST_CLOSES_AT_ONCE &&
        array_make_room(&closing->waiting, closing->count, &closing->capacity, sizeof descriptor)) {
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
