#pragma once

// Runs the function without the lock. A bad access in it is the GPU's sticky fault.
// The handler for that is installed only meanwhile.
void trap_run(void (*function)(void *), void *argument);
