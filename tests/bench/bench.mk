# Benchmarks. BENCH_FLAGS='--only loads' picks some, and PEER=some.so measures another preload too.
BENCH_BUILD := $(BUILD)/tests/bench
BENCH = BUILD=$(BUILD) PYTHONPATH=tests:$(BUILD)/python python3 -m

.PHONY: bench bench-engines bench-programs
bench-programs: all sim scenario-programs $(BUILD)/tests/gpu-info $(BENCH_BUILD)/probe \
	$(BENCH_BUILD)/libsink.so $(BENCH_BUILD)/libstopwatch.so $(BUILD)/tests/engines/libtorch-twins.so

$(call objects,tests/bench/probe/probe.c): tests/bench/probe/kernels.ptx
$(call objects,tests/bench/probe/load.c): OBJECT_FLAGS := -O3

$(BENCH_BUILD)/probe: $(call objects,$(wildcard tests/bench/probe/*.c) tests/support/pattern.c \
		tests/support/gpu.c tests/support/require.c) $(COMMON_ARCHIVE) | $(BUILD)/sim/libcuda.so.1
	$(SUPPORT_LINK) $(COMMON_ARCHIVE)

$(BENCH_BUILD)/libsink.so $(BENCH_BUILD)/libstopwatch.so: $(BENCH_BUILD)/lib%.so: \
		$(call objects,tests/bench/%.c)
	@mkdir -p $(@D)
	$(CC) -shared -pthread $(LDFLAGS) $^ -ldl -o $@

# As for check-gpu, a built tree may have been copied to a machine with no compiler.
ifneq ($(filter bench bench-engines,$(MAKECMDGOALS)),)
ifeq ($(shell scripts/setup.sh probe >/dev/null && echo yes),yes)
bench: bench-programs
bench-engines: bench-programs engine-llama engine-torch engine-ollama
endif
endif

## bench: Measure calls, loads and settling
bench:
	@$(BENCH) bench $(if $(PEER),--peer "$$PEER") $(BENCH_FLAGS)

## bench-engines: Measure the loads of llama-server and transformers, their joins, and Ollama
bench-engines:
	@$(BENCH) bench --only engines --only joins --only ollama $(BENCH_FLAGS)
