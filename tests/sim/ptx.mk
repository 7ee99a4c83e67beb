# The PTX executor, which the simulated driver contains, and its unit tests.
PTX := tests/sim/ptx
PTX_RUN_OBJECTS := $(call objects,$(wildcard $(PTX)/run/*.c))
PTX_OBJECTS := $(PTX_RUN_OBJECTS) $(call objects,$(wildcard $(PTX)/text/*.c $(PTX)/lower/*.c))
PTX_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard $(PTX)/checks/test_*.c))

# Eight lanes at a time, here and in the twin of the digest kernel.
ifneq ($(findstring x86_64,$(shell $(CC) -dumpmachine)),)
PTX_PROCESSOR ?= -march=x86-64-v3
endif

# Handlers and lowerings each have one signature, of which some use only a part.
$(PTX_OBJECTS): OBJECT_FLAGS := -fvisibility=hidden -Wno-unused-parameter
$(PTX_RUN_OBJECTS): OBJECT_FLAGS += -O3 $(PTX_PROCESSOR) -fno-strict-aliasing -fno-math-errno \
	-fno-trapping-math -ffp-contract=off -fno-tree-loop-distribute-patterns

$(call objects,tests/sim/driver/work/product_twins.c): OBJECT_FLAGS += $(PTX_PROCESSOR)

$(BUILD)/sim/libcuda.so.1: $(PTX_OBJECTS)

.PHONY: test-ptx
## test-ptx: Run the cmocka tests of the simulator's PTX executor
test-ptx: $(PTX_TESTS)
	@for test in $^; do echo $$test; timeout 60 $$test || exit 1; done

$(PTX_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(call objects,$(PTX)/checks/kernel.c) $(PTX_OBJECTS)
	$(SAY) LD $@
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) $^ -lcmocka -lm -o $@
