#include "shim/load/recall.h"
