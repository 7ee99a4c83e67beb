#include "shim/space/exposed.h"
