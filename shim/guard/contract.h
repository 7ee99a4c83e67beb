#include "shim/guard/uses.h"
