#include "shim/arbiter/lock.h"
