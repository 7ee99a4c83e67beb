#include "shim/find/find.h"
