# The simulated driver, and the command that prints its state.
SIMULATED := tests/sim/driver
SIMULATED_OBJECTS := $(call objects,$(wildcard $(SIMULATED)/*/*.c))

.PHONY: sim sim-driver
## sim: Build the simulated GPU
sim: sim-driver
sim-driver: $(BUILD)/sim/libcuda.so.1 $(BUILD)/sim/libcuda.so $(BUILD)/sim/cusim-stat

# The API fixes each call's parameters, and a simulator has no use for some.
$(SIMULATED_OBJECTS): OBJECT_FLAGS := -fvisibility=hidden -Wno-unused-parameter

# Like the real driver it binds to its own symbols. Its threads outlive a dlclose. The rename
# spares a program that is running on the old file.
$(BUILD)/sim/libcuda.so.1: $(SIMULATED_OBJECTS)
	@mkdir -p $(@D)
	$(CC) -shared -pthread $(CFLAGS) $(LDFLAGS) -Wl,-soname,$(@F),-Bsymbolic,-z,defs,-z,nodelete \
		$^ -ldl -lm -o $@.$$$$.new && mv $@.$$$$.new $@

$(BUILD)/sim/libcuda.so: | $(BUILD)/sim/libcuda.so.1
	ln -sf libcuda.so.1 $@

$(BUILD)/sim/cusim-stat: $(call objects,$(SIMULATED)/stat.c $(wildcard $(SIMULATED)/host/*.c))
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@

# The simulator's own tests: what the conformance suite cannot ask of a real driver.
.PHONY: test-sim
## test-sim: Test the simulator itself
test-sim: sim $(BUILD)/tests/scenarios/libharness.so
	$(PYTEST) tests/sim $(PYTEST_FLAGS)
