#include "shim/load/access.h"
