# Evidence for the promises. docs/proofs.md says what each target shows.
PROOF_BUILD := $(BUILD)/tests/proofs
SOAK_SECONDS ?= 900
PROOF_PYTEST = $(PYTEST) --numprocesses $(SCENARIO_JOBS) --dist worksteal

.PHONY: proof-programs test-differential soak
proof-programs: all sim scenario-programs $(PROOF_BUILD)/libdifferential.so

test-differential: proof-programs
	$(PROOF_PYTEST) tests/proofs/test_differential.py $(PYTEST_FLAGS)

soak: proof-programs
	SOAK_SECONDS=$(SOAK_SECONDS) $(PROOF_PYTEST) tests/proofs/test_differential.py -rP $(PYTEST_FLAGS)

$(PROOF_BUILD)/libdifferential.so: $(call objects,tests/proofs/differential/native.c)
	@mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) $^ -o $@

.PHONY: test-faults
test-faults: proof-programs $(PROOF_BUILD)/libweightpool.so $(PROOF_BUILD)/faulty-keeper
	$(PROOF_PYTEST) tests/proofs/test_faults.py tests/proofs/test_keeper_faults.py $(PYTEST_FLAGS)

# The library's own objects, with each call that faults.c defines sent there. It starts the keeper
# that lies beside it.
FAULTS := $(call objects,tests/proofs/faults.c)
WRAP_FAULTS := $$(nm $(FAULTS) | sed -n 's/.* T __wrap_/-Wl,--wrap=/p')
$(PROOF_BUILD)/libweightpool.so: $(FAULTS) $(call objects,$(LIBRARY_SOURCES)) $(COMMON_ARCHIVE)
	@mkdir -p $(@D)
	ln -sf ../../bin/weightpool $(@D)/weightpool
	$(CC) -shared -pthread $(CFLAGS) -Wl,-soname,$(@F),-Bsymbolic,-z,now,-z,nodelete $(LDFLAGS) $^ \
		$(WRAP_FAULTS) -ldl -o $@

$(PROOF_BUILD)/faulty-keeper: $(FAULTS) $(call objects,$(COMMAND_SOURCES)) $(COMMON_ARCHIVE)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) $^ $(WRAP_FAULTS) $(COMMAND_LIBS) -ldl -o $@
