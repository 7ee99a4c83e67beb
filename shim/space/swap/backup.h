#include "shim/space/swap/swapped.h"
