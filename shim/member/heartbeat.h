#include "shim/member/member.h"
