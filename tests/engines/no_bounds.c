// Preloaded before weightpool, it takes PyTorch's reports of tensors, as if there were none.
void swallow_report(void) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void swallow_report(void) {
}
