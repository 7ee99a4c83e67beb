#include "tests/sim/runtime/common/release.h"

const struct release release = {13, 13000, 130100};
