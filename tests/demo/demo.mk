.PHONY: demo demo-programs

DEMO_OBJECTS := $(call objects,$(wildcard tests/demo/*.c) tests/support/gpu.c \
	tests/support/require.c)

$(call objects,tests/demo/network.c): tests/demo/kernels.ptx
$(call objects,tests/demo/layers.c): OBJECT_FLAGS := -O3

$(BUILD)/tests/demo-replica: $(DEMO_OBJECTS) | $(BUILD)/sim/libcuda.so.1
	$(SUPPORT_LINK)

demo-programs: all sim $(BUILD)/tests/demo-replica $(BUILD)/tests/gpu-info

## demo: Run four replicas of a small network, without and with weightpool
demo: demo-programs
	@scripts/demo.py --build $(BUILD)
