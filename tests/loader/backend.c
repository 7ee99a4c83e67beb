#include "tests/loader/plugin.h"

int cudnnGetVersion(void) {
    return 9;
}
