# libFuzzer targets for the parsers. Each first replays its folder in corpus/, which is where a
# finding is kept. `make fuzz-plan FUZZ_SECONDS=600` runs one.
FUZZERS := $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZ_BUILD := $(BUILD)/fuzz
FUZZ_SECONDS ?= 60
FUZZ_CFLAGS := -O1 -g -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
FUZZ_OPTIONS := -timeout=20 -max_len=8192 -close_fd_mask=3 -verbosity=0 -print_funcs=0
BUILT += fuzz

.PHONY: fuzz fuzz-corpus fuzz-programs $(FUZZERS:%=fuzz-%)
## fuzz: Fuzz each parser for FUZZ_SECONDS
fuzz: $(FUZZERS:%=fuzz-%)

## fuzz-corpus: Replay the fuzzers' committed inputs, and search for no new ones
fuzz-corpus: fuzz-programs
	for target in $(FUZZERS); do \
		$(FUZZ_BUILD)/bin/fuzz-$$target -runs=0 $(FUZZ_OPTIONS) \
			-artifact_prefix=$(FUZZ_BUILD)/$$target- tests/fuzz/corpus/$$target || exit 1; \
	done

fuzz-programs:
	$(MAKE) --no-print-directory BUILD=$(FUZZ_BUILD) CC=clang CFLAGS='$(FUZZ_CFLAGS)' \
		$(FUZZERS:%=$(FUZZ_BUILD)/bin/fuzz-%)

# What a run discovers stays in the build folder, for the next one to go on from.
$(FUZZERS:%=fuzz-%): fuzz-%: fuzz-programs
	@mkdir -p $(FUZZ_BUILD)/corpus/$*
	$(FUZZ_BUILD)/bin/fuzz-$* -max_total_time=$(FUZZ_SECONDS) $(FUZZ_OPTIONS) \
		-print_final_stats=1 -artifact_prefix=$(FUZZ_BUILD)/$*- \
		$(FUZZ_BUILD)/corpus/$* tests/fuzz/corpus/$*

$(BUILD)/bin/fuzz-arguments: WRAPPED := -Wl,--wrap=exit
$(BUILD)/bin/fuzz-http: WRAPPED := -Wl,--wrap=listen
$(FUZZERS:%=$(BUILD)/bin/fuzz-%): $(BUILD)/bin/fuzz-%: $(BUILD)/obj/tests/fuzz/%.o \
		$(BUILD)/obj/libproduct.a
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) -fsanitize=fuzzer $(LDFLAGS) $(WRAPPED) $^ $(COMMAND_LIBS) \
		$(DEMANGLER) -ldl -o $@
