# The simulated NVML. It reads the simulated driver's host.
.PHONY: sim sim-nvml
sim: sim-nvml
sim-nvml: $(BUILD)/sim/libnvidia-ml.so.1

$(BUILD)/sim/libnvidia-ml.so.1: tests/sim/nvml/exports.map \
		$(call objects,$(wildcard tests/sim/nvml/*.c tests/sim/driver/host/*.c))
	@mkdir -p $(@D)
	$(CC) -shared -pthread $(LDFLAGS) -Wl,-soname,$(@F),-z,defs,-Bsymbolic,--version-script=$< \
		$(filter %.o,$^) -o $@.$$$$ && mv $@.$$$$ $@
