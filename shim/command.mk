# What the command needs beyond libc.
COMMAND_LIBS += -ljansson
