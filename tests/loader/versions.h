// The version of dlsym that programs built before glibc 2.34 are bound to.
#pragma once

#ifdef __aarch64__
#define OLDEST_DLSYM "GLIBC_2.17"
#else
#define OLDEST_DLSYM "GLIBC_2.2.5"
#endif
