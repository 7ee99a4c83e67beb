#include "shim/base/digest_variant.h"

DEFINE_DIGEST_VARIANT(digest_avx512)
