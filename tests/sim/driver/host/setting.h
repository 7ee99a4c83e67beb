// Reading the environment, for the driver and for cusim-stat.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// One line on stderr.
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

// NULL if the variable is unset or empty.
const char *setting_text(const char *name);
bool setting_flag(const char *name);

// Leaves *value alone if the variable is unset. Complains and returns false if it is bad.
bool setting_number(const char *name, uint64_t least, uint64_t most, uint64_t *value);
