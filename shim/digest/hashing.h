#include "shim/digest/digest.h"
