#include "shim/gpu/driver.h"
