# Everything that needs neither a GPU nor an engine. The suites have time limits, so they run in turn.
TEST_SUITES := test-unit test-sim test-conformance test-loader test-scenarios test-differential

.PHONY: test
test:
	@for suite in $(TEST_SUITES); do $(MAKE) --no-print-directory $$suite || exit 1; done
