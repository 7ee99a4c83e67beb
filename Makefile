# `make` builds the library and the command. `make help` lists the other targets, from the lines
# that start with `##` here and in the included files.
BUILD ?= build
VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' pyproject.toml)
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:

ifeq ($(V),1)
SAY := @:
else
SAY := @printf '  %-3s %s\n'
.SILENT:
endif

# Expanded late, so that `make setup test` finds the headers that `setup` has just fetched.
CUDA_ROOT = $(shell scripts/find-cuda.sh)
CFLAGS ?= -O2 -g
WERROR ?= -Werror
WARNINGS := -Wall -Wextra -Wshadow -Wmissing-prototypes -Wstrict-prototypes -Wformat=2 -Wvla
LANGUAGE = -std=c11 -D_GNU_SOURCE -DWEIGHTPOOL_VERSION='"$(VERSION)"' -I. -Iinclude \
	-isystem $(CUDA_ROOT)/include -isystem build/nvml
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(WERROR) -fPIC -pthread -MMD -MP $(CPPFLAGS) $(CFLAGS)

# Each object's flags are kept beside it, and it is compiled again when they differ. The linker's
# are among them, so that programs follow. Warnings change no output, so they are not.
RECORDED_FLAGS = $(strip $(CC) $(value LANGUAGE) $(VERSION) $(CPPFLAGS) $(CFLAGS) $(OBJECT_FLAGS) \
	$(LDFLAGS) $(COMMAND_LIBS))
same_text = $(and $(findstring $(1),$(2)),$(findstring $(2),$(1)))
IF_FLAGS_CHANGED = $(if $(call same_text,$(RECORDED_FLAGS),$(strip $(file <$@.flags))),,flags-changed)

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

.SECONDEXPANSION:
$(BUILD)/obj/%.o: %.c $$(IF_FLAGS_CHANGED)
	$(SAY) CC $<
	@mkdir -p $(@D) && rm -f $@.flags
	$(COMPILE) $(OBJECT_FLAGS) -c $< -o $@
	@printf '%s' '$(subst ','\'',$(RECORDED_FLAGS))' >$@.flags

# What `make clean` removes from $(BUILD). An included file adds any other folder that it builds.
BUILT := obj lib bin sim tests

include $(wildcard shim/*.mk tests/*.mk tests/*/*.mk scripts/*.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

.PHONY: all clean help flags-changed
## clean: Remove every build, but not downloaded packages, engines or models
clean:
	rm -rf $(addprefix $(BUILD)/,$(BUILT))

## help: List the targets
help:
	@sed -n 's/^## //p' $(filter-out $(BUILD)/%,$(MAKEFILE_LIST)) | LC_ALL=C sort -t: -k1,1 | \
		awk -F ': ' '{ printf "  %-18s %s\n", $$1, substr($$0, length($$1) + 3) }'
	@printf '\n  %-18s %s' V=1 'Show the commands' WERROR= 'Let warnings pass' \
		BUILD=FOLDER 'Build somewhere else' PYTEST_FLAGS=... 'Pick tests, as with -k NAME' && echo
