# The stand-in CUDA runtime and cuBLAS, and the script that runs a command on the simulator.
STANDIN := tests/sim/runtime
STANDIN_12 := $(patsubst %,$(BUILD)/sim/lib%.so.12,cudart cublas cublasLt)
STANDIN_13 := $(patsubst %,$(BUILD)/sim/cuda13/lib%.so.13,cudart cublas cublasLt)
STANDIN_LIBRARIES := $(STANDIN_12) $(STANDIN_13)
both_releases = $(BUILD)/sim/lib$(1).so.12 $(BUILD)/sim/cuda13/lib$(1).so.13
STANDIN_PRODUCTS := $(addprefix $(STANDIN)/cublas/,product.c kernels.c compute.c element.c)
STANDIN_BLAS := $(addprefix $(STANDIN)/cublas/,blas.c handle.c unimplemented.c) $(STANDIN_PRODUCTS)
STANDIN_BLAS_LT := $(STANDIN)/cublas/lt.c $(STANDIN_PRODUCTS)

.PHONY: sim sim-runtime
sim: sim-runtime
sim-runtime: $(BUILD)/sim/run $(STANDIN_LIBRARIES)

$(BUILD)/sim/run: tests/sim/run.sh
	install -D -m 755 $< $@

$(call both_releases,cudart): $(call objects,$(wildcard $(STANDIN)/cudart/*.c))
$(call both_releases,cublas): $(call objects,$(STANDIN_BLAS))
$(call both_releases,cublasLt): $(call objects,$(STANDIN_BLAS_LT))
$(STANDIN_12): $(call objects,$(STANDIN)/cuda12/release.c)
$(STANDIN_13): $(call objects,$(STANDIN)/cuda13/release.c)
$(BUILD)/sim/libcudart.so.12: $(call objects,$(STANDIN)/cuda12/cudart.c)
$(BUILD)/sim/cuda13/libcudart.so.13: $(call objects,$(STANDIN)/cuda13/cudart.c)

# Fused operations would round differently from machine to machine.
$(call objects,$(STANDIN_PRODUCTS)): OBJECT_FLAGS := -ffp-contract=off

# As in NVIDIA's libraries, each has its own way to the driver, and its soname as symbol version.
$(STANDIN_LIBRARIES): $(call objects,$(wildcard $(STANDIN)/common/*.c)) $(STANDIN)/exports.map
	@mkdir -p $(@D)
	$(CC) -shared -pthread $(LDFLAGS) -Wl,-soname,$(@F),--default-symver,-z,defs \
		-Wl,-Bsymbolic,--version-script=$(STANDIN)/exports.map $(filter %.o,$^) -ldl -lm -o $@

.PHONY: test-sim test-processes
test-sim test-processes: $(BUILD)/tests/sim/cuda13

$(BUILD)/tests/sim/cuda13: $(call objects,$(STANDIN)/checks/cuda13.c) \
		$(BUILD)/sim/cuda13/libcudart.so.13
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) $^ -o $@
