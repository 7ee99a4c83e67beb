#include "shim/load/layout.h"
