# `weightpool plan` reads YAML.
COMMAND_LIBS += -lyaml
