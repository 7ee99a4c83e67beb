# The library and the command.
LIBRARY := $(BUILD)/lib/libweightpool.so
COMMAND := $(BUILD)/bin/weightpool

sources_in = $(wildcard $(foreach layer,$(1),shim/$(layer)/*.c shim/$(layer)/*/*.c))

# An archive, so that each program takes only what it uses.
COMMON_SOURCES := shim/settings.c $(call sources_in,base gpu rules digest arbiter trace client)
LIBRARY_SOURCES := $(wildcard preload/*.c) $(call sources_in,sync space load guard find settle swap member calls)
COMMAND_SOURCES := $(call sources_in,cli keeper)
# Linked in, since a preloaded server starts the keeper on machines that may have none of them.
COMMAND_ARCHIVES := libjansson.a libyaml.a libevent.a
COMMAND_LIBS := $(addprefix -l:,$(COMMAND_ARCHIVES)) -lm
# Only a static archive, of which the library takes one object that is plain C.
DEMANGLER := -l:libsupc++.a
COMMON_ARCHIVE := $(BUILD)/obj/libcommon.a
HARDENING := -Wl,-z,relro,-z,now,-z,noexecstack

$(call objects,$(COMMON_SOURCES) $(LIBRARY_SOURCES)): OBJECT_FLAGS += -fvisibility=hidden -DNDEBUG
# Weights come from main memory, for which xxHash's own distance is too short.
$(call objects,$(wildcard shim/base/digest*.c)): OBJECT_FLAGS += -DXXH_PREFETCH_DIST=2048
ifneq ($(findstring x86_64,$(shell $(CC) -dumpmachine)),)
$(call objects,shim/base/digest_avx2.c): OBJECT_FLAGS += -mavx2
$(call objects,shim/base/digest_avx512.c): OBJECT_FLAGS += -mavx512f
endif

$(call objects,shim/digest/kernel.c): shim/digest/kernel.ptx

.PHONY: library command
## all: Build the library and the command (the default)
all: library command
library: $(LIBRARY)
command: $(COMMAND)

$(COMMON_ARCHIVE): $(call objects,$(COMMON_SOURCES))
	$(AR) rcs $@.$$$$ $^ && mv $@.$$$$ $@

# Linked under another name first: running processes have the old files mapped.
# nodelete: our threads and the driver's pointers to our hooks outlive any dlclose.
comma := ,
define link_library
	@mkdir -p $(@D)
	$(SAY) LD $@
	$(CC) -shared -pthread $(CFLAGS) $(HARDENING) -Wl,-soname,$(@F),-Bsymbolic,-z,nodelete,-z,defs \
		$(LDFLAGS) $^ $(1) $(DEMANGLER) -Wl,--exclude-libs,libsupc++.a -ldl -o $@.$$$$ && mv $@.$$$$ $@
endef

$(LIBRARY): $(call objects,$(LIBRARY_SOURCES)) $(COMMON_ARCHIVE)
	$(link_library)

$(COMMAND): $(call objects,$(COMMAND_SOURCES)) $(COMMON_ARCHIVE)
	@mkdir -p $(@D)
	$(SAY) LD $@
	$(CC) -pthread $(CFLAGS) $(HARDENING) $(LDFLAGS) $^ $(COMMAND_LIBS) -ldl -o $@.$$$$ && mv $@.$$$$ $@
