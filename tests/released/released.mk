# Earlier releases, built from this repository's history, beside today's library and command.
RELEASED_COMMITS := fc37213 49b8bee
RELEASED := $(BUILD)/released
BUILT += released

.PHONY: test-released released-programs
## test-released: Test today's programs against those of earlier releases
test-released: all sim scenario-programs released-programs
	$(PYTEST) tests/released --numprocesses $(SCENARIO_JOBS) $(PYTEST_FLAGS)

released-programs: $(RELEASED_COMMITS:%=$(RELEASED)/%/build/bin/weightpool)

# Its makefile takes none of ours, and finds the same CUDA headers.
$(RELEASED)/%/build/bin/weightpool:
	$(SAY) GIT $*
	rm -rf $(RELEASED)/$* && mkdir -p $(RELEASED)/$*/build
	git archive --output $(RELEASED)/$*/source.tar $*
	tar -xf $(RELEASED)/$*/source.tar -C $(RELEASED)/$*
	ln -s $(CURDIR)/build/nvml $(RELEASED)/$*/build/nvml
	MAKEFLAGS= CUDA_HOME=$(CUDA_ROOT) $(MAKE) --silent -C $(RELEASED)/$* BUILD=build CFLAGS=-O0 all
