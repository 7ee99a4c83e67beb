#include "shim/space/pressure.h"
