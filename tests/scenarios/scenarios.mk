# Black-box tests with real processes. PYTEST_FLAGS='-k evict' or '-m "not slow"' picks some.
SCENARIO_BUILD := $(BUILD)/tests/scenarios
# Without a bytecode cache, each job would compile all of pytest and every test.
PYTEST = BUILD=$(BUILD) CUDA_ROOT=$(CUDA_ROOT) PYTHONPATH=$(BUILD)/python PYTHONDONTWRITEBYTECODE= \
	PYTHONPYCACHEPREFIX=$(abspath $(BUILD))/tests/bytecode python3 -m pytest
# More than there are cores, since many tests wait for the product's timers.
SCENARIO_JOBS ?= 8
CHECKED_LIBRARY := $(BUILD)/checked/libweightpool.so
BUILT += checked

.PHONY: test-scenarios scenario-programs
## test-scenarios: Test real processes on the simulated GPU
test-scenarios: all sim scenario-programs
	$(PYTEST) tests/scenarios --numprocesses $(SCENARIO_JOBS) --dist worksteal $(PYTEST_FLAGS)

scenario-programs: $(CHECKED_LIBRARY) $(addprefix $(SCENARIO_BUILD)/,libharness.so libcaller.so load api runtime-static \
	runtime-shared libwrong-digest.so hooked/libc10.so hooked/user-12.so hooked/user-13.so \
	nvml-linked nvml-loaded libnvml-layer.so libhungry-launch.so dma/user.so no-nvml/libnvidia-ml.so.1)

$(SCENARIO_BUILD)/libharness.so: $(call objects,tests/harness/kernels.c tests/support/pattern.c)
$(SCENARIO_BUILD)/libwrong-digest.so: $(call objects,tests/scenarios/programs/wrong_digest.c)
$(SCENARIO_BUILD)/libcaller.so $(SCENARIO_BUILD)/no-nvml/libnvidia-ml.so.1: \
		$(call objects,tests/scenarios/programs/caller.c)
$(addprefix $(SCENARIO_BUILD)/,libharness.so libwrong-digest.so libcaller.so \
		no-nvml/libnvidia-ml.so.1):
	@mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) $^ -o $@

$(SCENARIO_BUILD)/libhungry-launch.so: $(call objects,tests/scenarios/programs/hungry_launch.c) \
		| $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) $^ $(BUILD)/sim/libcuda.so.1 -ldl -o $@

$(SCENARIO_BUILD)/load $(SCENARIO_BUILD)/api: $(SCENARIO_BUILD)/%: \
		$(call objects,tests/scenarios/programs/%.c tests/support/pattern.c tests/support/gpu.c \
		tests/support/require.c) | $(BUILD)/sim/libcuda.so.1
	$(SUPPORT_LINK)

$(SCENARIO_BUILD)/runtime-static: $(call objects,tests/scenarios/programs/runtime.c)
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) $< $(CUDA_ROOT)/lib64/libcudart_static.a -pthread -ldl -lrt -o $@

# NVIDIA's library lies beside the program, and an old-style run path beats the simulator's stand-in.
$(SCENARIO_BUILD)/runtime-shared: $(call objects,tests/scenarios/programs/runtime.c)
	@mkdir -p $(@D)
	cp -f $(CUDA_ROOT)/lib64/libcudart.so.13 $(@D)
	$(CC) $(LDFLAGS) $< $(@D)/libcudart.so.13 -Wl,--disable-new-dtags,-rpath,'$$ORIGIN' -ldl -o $@

HOOKED_OBJECT := $(call objects,tests/scenarios/programs/hooked.c)
$(SCENARIO_BUILD)/hooked/libc10.so: $(HOOKED_OBJECT)
	@mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) $< -Wl,-soname,$(@F) -ldl -o $@

$(SCENARIO_BUILD)/hooked/user-%.so: $(call objects,tests/scenarios/programs/hooked_user.c) \
		$(HOOKED_OBJECT)
	@mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) $(HOOKED_OBJECT) -Wl,-soname,libcublas.so.$*,--default-symver -ldl \
		-o $(@D)/libcublas.so.$*
	$(CC) -shared $(LDFLAGS) $< $(@D)/libcublas.so.$* \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN' -o $@

DMA_OBJECT := $(call objects,tests/scenarios/programs/dma_device.c)
$(DMA_OBJECT): OBJECT_FLAGS := -Wno-unused-parameter
$(SCENARIO_BUILD)/dma/user.so: $(call objects,tests/scenarios/programs/dma_user.c) $(DMA_OBJECT)
	@mkdir -p $(@D)
	for name in ibverbs mlx5 gdrapi cufile; do \
		$(CC) -shared $(LDFLAGS) $(DMA_OBJECT) -Wl,-soname,lib$$name.so.1,--default-symver \
			-o $(@D)/lib$$name.so.1 || exit; done
	$(CC) -shared $(LDFLAGS) $< $(@D)/libibverbs.so.1 -Wl,--disable-new-dtags,-rpath,'$$ORIGIN' \
		-ldl -o $@

$(SCENARIO_BUILD)/nvml-linked: $(BUILD)/sim/libnvidia-ml.so.1
$(SCENARIO_BUILD)/nvml-linked $(SCENARIO_BUILD)/nvml-loaded: \
		$(call objects,tests/scenarios/programs/nvml.c)
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) -Wl,--no-as-needed $^ -ldl -o $@

$(SCENARIO_BUILD)/libnvml-layer.so: $(call objects,tests/scenarios/programs/nvml_layer.c)
	@mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) $^ -ldl -o $@

# The library's own objects, with a check of the address space at each release of the memory lock.
INVARIANTS := $(call objects,tests/scenarios/programs/invariants.c)
$(INVARIANTS): OBJECT_FLAGS += -fvisibility=hidden
$(CHECKED_LIBRARY): $(INVARIANTS) $(call objects,$(LIBRARY_SOURCES)) $(COMMON_ARCHIVE)
	$(call link_library,$$(nm $(INVARIANTS) | sed -n 's/.* T __wrap_/-Wl$(comma)--wrap=/p'))
