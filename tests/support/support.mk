# Helpers for test programs that run unchanged on the simulator and on a real driver.

# The simulator is only the link-time stand-in: no run path leads to it, so the loader finds the
# real driver unless the environment says otherwise. It must see the kernels' host twins. Lazy
# binding lets a program start on a driver that lacks a call.
SUPPORT_LINK = mkdir -p $(@D) && $(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $(filter %.o,$^) \
	-Wl,-z,lazy,--export-dynamic-symbol='cusim_kernel_*' $(BUILD)/sim/libcuda.so.1 -ldl

$(BUILD)/tests/gpu-info: $(call objects,$(addprefix tests/support/,gpu_info.c gpu.c require.c)) \
		| $(BUILD)/sim/libcuda.so.1
	$(SUPPORT_LINK)

# Filling buffers is much of what the tests compute.
$(call objects,tests/support/pattern.c): OBJECT_FLAGS := -O3
