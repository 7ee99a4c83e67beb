# Black-box tests with real processes. PYTEST_FLAGS='-k evict' or '-m "not slow"' picks some.
SCENARIO_BUILD := $(BUILD)/tests/scenarios
PYTEST = BUILD=$(BUILD) CUDA_ROOT=$(CUDA_ROOT) PYTHONPATH=$(BUILD)/python python3 -m pytest

.PHONY: test-scenarios scenario-programs
test-scenarios: all sim scenario-programs
	$(PYTEST) tests/scenarios $(PYTEST_FLAGS)

scenario-programs: $(SCENARIO_BUILD)/libharness.so

$(SCENARIO_BUILD)/libharness.so: $(call objects,$(wildcard tests/harness/*.c))
	@mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) $^ -o $@
