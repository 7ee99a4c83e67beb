# How the library gets into a process, and what it leaves alone there.
LOADER := $(BUILD)/tests/loader
LOADER_LIBRARY = mkdir -p $(@D) && $(CC) -shared -pthread $(LDFLAGS) $(filter %.o,$^) -ldl -o $@
AARCH64_BUILD := $(BUILD)/tests/aarch64

.PHONY: test-loader test-aarch64 loader-programs unoptimised-library
## test-loader: Test interception and the library file
test-loader: all sim scenario-programs loader-programs
	$(PYTEST) tests/loader --numprocesses $(SCENARIO_JOBS) $(PYTEST_FLAGS)

# The library, the simulator and the probes are cross-compiled. The keeper is this machine's.
## test-aarch64: Run test-loader for aarch64, under qemu-user
test-aarch64: all sim scenario-programs
	scripts/setup.sh aarch64
	$(MAKE) --no-print-directory loader-programs BUILD=$(AARCH64_BUILD) \
		CC=aarch64-linux-gnu-gcc AR=aarch64-linux-gnu-ar
	EMULATED_BUILD=$(AARCH64_BUILD) $(PYTEST) tests/loader --numprocesses $(SCENARIO_JOBS) \
		$(PYTEST_FLAGS)

scenario-programs: $(LOADER)/odd/libcuda.so.1

loader-programs: library unoptimised-library $(addprefix $(LOADER)/,lookups process libplugin.so \
	libplugin-cuda.so backends/libbackend.so liblayer.so odd/libcuda.so.1)

# An optimiser can hide a wrong caller of dlsym by making a tail call.
unoptimised-library:
	@$(MAKE) --no-print-directory library BUILD=$(LOADER)/unoptimised CFLAGS=-O0

$(LOADER)/lookups: $(call objects,tests/loader/lookups.c tests/loader/probe.c)
	@mkdir -p $(@D)
	$(CC) -pthread $(LDFLAGS) $^ -Wl,-rpath,'$$ORIGIN' -ldl -o $@

$(LOADER)/process: $(call objects,tests/loader/process.c tests/loader/probe.c \
		tests/support/pattern.c tests/support/gpu.c tests/support/require.c) \
		| $(BUILD)/sim/libcuda.so.1
	$(SUPPORT_LINK)

$(LOADER)/libplugin.so: $(call objects,tests/loader/plugin.c)
	$(LOADER_LIBRARY) -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/backends'

$(LOADER)/libplugin-cuda.so: $(call objects,tests/loader/plugin.c tests/loader/plugin_cuda.c) \
		| $(BUILD)/sim/libcuda.so.1
	$(LOADER_LIBRARY) $(BUILD)/sim/libcuda.so.1

$(LOADER)/backends/libbackend.so: $(call objects,tests/loader/backend.c)
	$(LOADER_LIBRARY)

$(call objects,tests/loader/layer.c): OBJECT_FLAGS := -O2
$(LOADER)/liblayer.so: $(call objects,tests/loader/layer.c)
	$(LOADER_LIBRARY)

$(call objects,tests/loader/odd_driver.c): OBJECT_FLAGS := -fvisibility=hidden -Wno-unused-parameter
$(LOADER)/odd/libcuda.so.1: $(call objects,tests/loader/odd_driver.c \
		$(wildcard tests/sim/driver/*/*.c $(addprefix tests/sim/ptx/,text/*.c lower/*.c run/*.c)))
	$(LOADER_LIBRARY) -Wl,-soname,$(@F),-Bsymbolic,-z,nodelete,--wrap=host_open -lm
