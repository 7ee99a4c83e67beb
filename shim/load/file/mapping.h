#include "shim/base/proc.h"
