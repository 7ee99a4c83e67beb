/* The CUDA release that a stand-in is built for. cuda12/ and cuda13/ hold what differs. */
#pragma once

extern const struct release { int major, runtime_version, blas_version; } release;
