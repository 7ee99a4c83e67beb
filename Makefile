# `make` builds the library and the command. README.md lists the other targets.
BUILD ?= build
VERSION := 0.1.0
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:

# Expanded late, so that `make setup test` finds the headers that `setup` has just fetched.
CUDA_ROOT = $(shell scripts/find-cuda.sh)
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wmissing-prototypes -Wstrict-prototypes -Wformat=2 -Wvla
LANGUAGE = -std=c11 -D_GNU_SOURCE -DWEIGHTPOOL_VERSION='"$(VERSION)"' -I. -Iinclude \
	-isystem $(CUDA_ROOT)/include -isystem build/nvml
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) -fPIC -pthread -MMD -MP $(CPPFLAGS) $(CFLAGS)

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(OBJECT_FLAGS) -c $< -o $@

include $(wildcard shim/*.mk tests/*.mk tests/*/*.mk scripts/*.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

.PHONY: all clean
clean:
	rm -rf $(addprefix $(BUILD)/,obj lib bin sim tests)
