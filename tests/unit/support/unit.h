/* cmocka, with the headers that it needs first and what most tests share. */
#ifndef XR_TESTS_UNIT_H
#define XR_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <xrun/xrun.h>

#define assert_ok(call) unit_assert_status(call, XRUN_OK, "", __FILE__, __LINE__)

/* The call must fail with this status and a message that contains `words`. */
#define assert_fails(call, status, words) unit_assert_status(call, status, words, __FILE__, __LINE__)

#define assert_contains(text, words) unit_assert_contains(text, words, __FILE__, __LINE__)

void unit_assert_status(xrun_status actual, xrun_status expected, const char *words, const char *file,
                        int line);
void unit_assert_contains(const char *text, const char *words, const char *file, int line);

/* 24 bits, the same on every machine. */
uint32_t test_random(uint32_t *seed);

#endif
