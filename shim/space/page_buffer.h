#include "shim/space/contents.h"
