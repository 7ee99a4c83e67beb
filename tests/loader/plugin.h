// A library that the probes load with RTLD_LOCAL. Its look-ups have it as their caller.
#pragma once

void *plugin_look_up(void *handle, const char *name);

// Passes itself on to a library that only this one's run path leads to, as cuDNN does.
int cudnnGetVersion(void);

// What its own reference to cuMemAlloc is bound to. Only libplugin-cuda.so has it.
void *plugin_allocator(void);
