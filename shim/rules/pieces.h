#include "shim/rules/page.h"
