#include "shim/guard/guard.h"
