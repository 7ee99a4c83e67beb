/* cmocka, with the headers that it needs first. */
#ifndef WEIGHTPOOL_TESTS_UNIT_UNIT_H
#define WEIGHTPOOL_TESTS_UNIT_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* The product has a function of this name. */
#undef fail

#endif
