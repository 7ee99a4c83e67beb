/* The CUDA release that a stand-in is built for. cuda12/ and cuda13/ hold what differs. */
#ifndef STANDIN_RELEASE_H
#define STANDIN_RELEASE_H

extern const struct release { int major, runtime_version, blas_version; } release;

#endif
