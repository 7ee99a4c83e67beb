#include "shim/guard/kernel.h"
