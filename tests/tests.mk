# Everything that needs neither a GPU nor an engine. The suites have time limits, so they run in turn.
TEST_SUITES := test-unit test-ptx test-digest test-conformance test-processes
# The central file of each promise in tests/scenarios.
QUICK_SCENARIOS := one_copy/test_sharing writes/test_detach writes/test_guard invisible/test_doors \
	memory/test_free_memory failures/test_fail_open keeper/test_keeper command/test_live_processes

.PHONY: test test-processes test-quick
## test: Run every suite that needs neither a GPU nor an engine
test:
	@for suite in $(TEST_SUITES); do $(MAKE) --no-print-directory $$suite || exit 1; done

# test-sim, test-loader, test-differential and test-scenarios in one run, which leaves the cores
# idle for less time.
test-processes: stress-programs loader-programs
	$(STRESS_PYTEST) tests/sim tests/loader $(DIFFERENTIAL_TESTS) tests/scenarios $(PYTEST_FLAGS)

## test-quick: Run the unit tests and some scenarios of each promise, in about a minute
test-quick: all sim scenario-programs test-unit
	$(PYTEST) $(QUICK_SCENARIOS:%=tests/scenarios/%.py) -m 'not slow' \
		--numprocesses $(SCENARIO_JOBS) --dist worksteal $(PYTEST_FLAGS)
