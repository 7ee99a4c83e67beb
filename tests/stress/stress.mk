# Evidence for the promises. docs/dev/stress-tests.md says what each target shows.
STRESS_BUILD := $(BUILD)/tests/stress
SOAK_SECONDS ?= 900
DIFFERENTIAL_TESTS := tests/stress/test_differential.py tests/stress/test_placed_loads.py
STRESS_PYTEST = $(PYTEST) --numprocesses $(SCENARIO_JOBS) --dist worksteal

.PHONY: stress-programs proof-programs test-differential soak soak-turns
stress-programs: all sim scenario-programs $(STRESS_BUILD)/libdifferential.so
proof-programs: stress-programs

## test-differential: Compare random programs with and without weightpool
test-differential: stress-programs
	$(STRESS_PYTEST) $(DIFFERENTIAL_TESTS) $(PYTEST_FLAGS)

## soak: Run test-differential with new seeds for SOAK_SECONDS
# A job for each test, so that all run at once.
soak: SCENARIO_JOBS = 12
soak: stress-programs
	SOAK_SECONDS=$(SOAK_SECONDS) $(STRESS_PYTEST) tests/stress/test_differential.py -rP $(PYTEST_FLAGS)

## soak-turns: Have six servers take turns for SOAK_SECONDS, also under kills and stops
soak-turns: stress-programs
	SOAK_SECONDS=$(SOAK_SECONDS) $(STRESS_PYTEST) tests/scenarios/swapping/test_crowds.py -rP $(PYTEST_FLAGS)

$(STRESS_BUILD)/libdifferential.so: $(call objects,tests/stress/differential/native.c)
	@mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) $^ -o $@

.PHONY: test-faults
## test-faults: Fail each call of a load and of its keeper in turn
test-faults: stress-programs $(STRESS_BUILD)/libweightpool.so $(STRESS_BUILD)/faulty-keeper
	$(STRESS_PYTEST) tests/stress/test_faults.py tests/stress/test_keeper_faults.py \
		tests/stress/test_finding_faults.py tests/stress/test_placed_faults.py \
		tests/stress/test_meeting_faults.py $(PYTEST_FLAGS)

# The library's own objects, with each call that faults.c defines sent there. It starts the keeper
# that lies beside it.
FAULTS := $(call objects,tests/stress/faults.c)
WRAP_FAULTS := $$(nm $(FAULTS) | sed -n 's/.* T __wrap_/-Wl,--wrap=/p')
$(STRESS_BUILD)/libweightpool.so: $(FAULTS) $(call objects,$(LIBRARY_SOURCES)) $(COMMON_ARCHIVE)
	@mkdir -p $(@D)
	ln -sf ../../bin/weightpool $(@D)/weightpool
	$(CC) -shared -pthread $(CFLAGS) -Wl,-soname,$(@F),-Bsymbolic,-z,now,-z,nodelete $(LDFLAGS) $^ \
		$(WRAP_FAULTS) $(DEMANGLER) -ldl -o $@

$(STRESS_BUILD)/faulty-keeper: $(FAULTS) $(call objects,$(COMMAND_SOURCES)) $(COMMON_ARCHIVE)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) $^ $(WRAP_FAULTS) $(COMMAND_LIBS) -ldl -o $@
