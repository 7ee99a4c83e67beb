# The suites on instrumented builds. Only the product is instrumented: each build has its own
# folder, with links to the plain simulator and test programs.
INSTRUMENTS := asan tsan coverage
INSTRUMENTED_SUITES ?= tests/scenarios tests/stress/test_differential.py
COVERAGE_FLOOR := 90
PROFILES := $(abspath $(BUILD))/coverage/profiles
BUILT += $(INSTRUMENTS)

asan_BUILD := CC=gcc CFLAGS='-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all'
tsan_BUILD := CC=gcc CFLAGS='-O1 -g -fsanitize=thread'
# With %c the counters live in a mapped file, so they outlast SIGKILL.
coverage_BUILD := CC=clang CFLAGS='-O1 -g -fprofile-instr-generate=$(PROFILES)/%m%c.profraw \
	-fcoverage-mapping -fprofile-update=atomic -Xclang -mllvm -Xclang -runtime-counter-relocation'

# A sanitizer's runtime calls dlsym before it is ready for instrumented code.
ifneq ($(findstring -fsanitize=,$(CFLAGS)),)
$(call objects,preload/dlsym.c preload/binding.c): OBJECT_FLAGS += -fno-sanitize=all
# TSan takes any clone for a fork, and with CLONE_VM then stops watching the parent's thread.
$(call objects,shim/client/spawn.c): OBJECT_FLAGS += -Dclone=__clone
endif

.PHONY: $(INSTRUMENTS:%=build-%) $(INSTRUMENTS:%=test-%) coverage coverage-report

$(INSTRUMENTS:%=build-%): build-%: stress-programs
	@mkdir -p $(BUILD)/$*/tests
	@for name in sim python python-cuda; do ln -sfn ../$$name $(BUILD)/$*/$$name; done
	@for name in scenarios stress loader; do ln -sfn ../../tests/$$name $(BUILD)/$*/tests/$$name; done
	$(MAKE) --no-print-directory BUILD=$(BUILD)/$* $($*_BUILD) all \
		$(BUILD)/$*/checked/libweightpool.so \
		$(UNIT_TESTS:$(BUILD)/%=$(BUILD)/$*/%)

## test-asan: Run the suites under ASan and UBSan
## test-tsan: Run the suites under TSan
$(INSTRUMENTS:%=test-%): test-%: build-%
	$(MAKE) --no-print-directory BUILD=$(BUILD)/$* $($*_BUILD) test-unit
	INSTRUMENT=$* BUILD=$(BUILD)/$* CUDA_ROOT=$(CUDA_ROOT) PYTHONPATH=$(BUILD)/python:tests \
		python3 -m pytest -p stress.instrumented --numprocesses $(SCENARIO_JOBS) --dist worksteal \
		$(INSTRUMENTED_SUITES) $(PYTEST_FLAGS)

## coverage: Measure which lines the suites run
coverage:
	rm -rf $(PROFILES)
	$(MAKE) --no-print-directory test-coverage
	$(MAKE) --no-print-directory coverage-report

coverage-report:
	@tests/stress/coverage.sh $(BUILD)/coverage $(COVERAGE_FLOOR)
