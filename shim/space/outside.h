#include "shim/space/usage.h"
