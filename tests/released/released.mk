# The first release, built from this repository's history, beside today's library and command.
RELEASED_COMMIT := fc37213
RELEASED := $(BUILD)/released
BUILT += released

.PHONY: test-released
## test-released: Test today's programs with those of the first release
test-released: all sim scenario-programs $(RELEASED)/build/bin/weightpool
	$(PYTEST) tests/released --numprocesses $(SCENARIO_JOBS) $(PYTEST_FLAGS)

# Its makefile takes none of ours, and finds the same CUDA headers.
$(RELEASED)/build/bin/weightpool:
	$(SAY) GIT $(RELEASED_COMMIT)
	rm -rf $(RELEASED) && mkdir -p $(RELEASED)/build
	git archive --output $(RELEASED)/source.tar $(RELEASED_COMMIT)
	tar -xf $(RELEASED)/source.tar -C $(RELEASED)
	ln -s $(CURDIR)/build/nvml $(RELEASED)/build/nvml
	MAKEFLAGS= CUDA_HOME=$(CUDA_ROOT) $(MAKE) --silent -C $(RELEASED) BUILD=build CFLAGS=-O1 all
