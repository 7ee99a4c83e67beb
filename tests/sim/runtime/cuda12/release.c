#include "tests/sim/runtime/common/release.h"

const struct release release = {12, 12090, 120902};
