# The stand-in CUDA runtime and cuBLAS, and the script that runs a command on the simulator.
STANDIN := tests/sim/runtime
STANDIN_LIBRARIES := $(addprefix $(BUILD)/sim/,libcudart.so.12 libcublas.so.12 libcublasLt.so.12)
STANDIN_PRODUCTS := $(addprefix $(STANDIN)/cublas/,product.c kernels.c compute.c element.c)
STANDIN_BLAS := $(addprefix $(STANDIN)/cublas/,blas.c handle.c unimplemented.c) $(STANDIN_PRODUCTS)
STANDIN_BLAS_LT := $(STANDIN)/cublas/lt.c $(STANDIN_PRODUCTS)

.PHONY: sim sim-runtime
sim: sim-runtime
sim-runtime: $(BUILD)/sim/run $(STANDIN_LIBRARIES)

$(BUILD)/sim/run: tests/sim/run.sh
	install -D -m 755 $< $@

$(BUILD)/sim/libcudart.so.12: $(call objects,$(wildcard $(STANDIN)/cudart/*.c))
$(BUILD)/sim/libcublas.so.12: $(call objects,$(STANDIN_BLAS))
$(BUILD)/sim/libcublasLt.so.12: $(call objects,$(STANDIN_BLAS_LT))

# Fused operations would round differently from machine to machine.
$(call objects,$(STANDIN_PRODUCTS)): OBJECT_FLAGS := -ffp-contract=off

# As in NVIDIA's libraries, each has its own way to the driver, and its soname as symbol version.
$(STANDIN_LIBRARIES): $(call objects,$(wildcard $(STANDIN)/common/*.c)) $(STANDIN)/exports.map
	@mkdir -p $(@D)
	$(CC) -shared -pthread $(LDFLAGS) -Wl,-soname,$(@F),--default-symver,-z,defs \
		-Wl,-Bsymbolic,--version-script=$(STANDIN)/exports.map $(filter %.o,$^) -ldl -lm -o $@
