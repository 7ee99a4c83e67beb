#pragma once

#include "tests/sim/runtime/cudart/api.h"

/* Fills the struct of the stand-in's release, which has that size. */
CUresult properties_get(struct cudaDeviceProp *properties, size_t size, int device);
