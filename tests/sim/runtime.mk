# The stand-in CUDA runtime, the inert cuBLAS, and the script that runs a command on the simulator.
STANDIN := tests/sim/runtime
STANDIN_LIBRARIES := $(addprefix $(BUILD)/sim/,libcudart.so.12 libcublas.so.12 libcublasLt.so.12)
STANDIN_BLAS := $(addprefix $(STANDIN)/cublas/,blas.c unimplemented.c inert.c)
STANDIN_BLAS_LT := $(addprefix $(STANDIN)/cublas/,lt.c inert.c)

.PHONY: sim sim-runtime
sim: sim-runtime
sim-runtime: $(BUILD)/sim/run $(STANDIN_LIBRARIES)

$(BUILD)/sim/run: tests/sim/run.sh
	install -D -m 755 $< $@

$(BUILD)/sim/libcudart.so.12: $(call objects,$(wildcard $(STANDIN)/cudart/*.c))
$(BUILD)/sim/libcublas.so.12: $(call objects,$(STANDIN_BLAS))
$(BUILD)/sim/libcublasLt.so.12: $(call objects,$(STANDIN_BLAS_LT))

# A library that computes nothing has no use for most of its arguments.
$(call objects,$(STANDIN_BLAS) $(STANDIN_BLAS_LT)): OBJECT_FLAGS := -Wno-unused-parameter

# As in NVIDIA's libraries, each has its own way to the driver, and its soname as symbol version.
$(STANDIN_LIBRARIES): $(call objects,$(wildcard $(STANDIN)/common/*.c)) $(STANDIN)/exports.map
	@mkdir -p $(@D)
	$(CC) -shared -pthread $(LDFLAGS) -Wl,-soname,$(@F),--default-symver,-z,defs \
		-Wl,-Bsymbolic,--version-script=$(STANDIN)/exports.map $(filter %.o,$^) -ldl -o $@
