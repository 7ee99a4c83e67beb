// Each call takes a function in place of its first argument, runs it, and ignores the others.
#pragma once

// Gets the path of the library that was called.
typedef int work(const char *library);

int cublasSgemm_v2(work *handle);
int cublasLtMatmul(work *handle);
int cublasSetWorkspace_v2(void);
// Does nothing unless the size is 0.
void report_tensor(work *address,
                   long size) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
