# What the command needs beyond libc.
COMMAND_LIBS += -ljansson

# `report` replays a trace by the library's own rule for when a page is whole.
$(BUILD)/bin/weightpool: $(call objects,shim/memory/pieces.c)
