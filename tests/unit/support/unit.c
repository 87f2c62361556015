#include "support/unit.h"

#include <string.h>

void unit_assert_status(xrun_status actual, xrun_status expected, const char *words, const char *file,
                        int line)
{
    const char *message = actual == XRUN_OK ? "" : xrun_last_error()->message;
    if (actual == expected && strstr(message, words) != NULL)
        return;
    print_error("expected %s \"%s\", got %s \"%s\"\n", xrun_status_name(expected), words,
                xrun_status_name(actual), message);
    _fail(file, line);
}

void unit_assert_contains(const char *text, const char *words, const char *file, int line)
{
    if (text != NULL && strstr(text, words) != NULL)
        return;
    print_error("expected \"%s\" in \"%s\"\n", words, text != NULL ? text : "(null)");
    _fail(file, line);
}

uint32_t test_random(uint32_t *seed)
{
    *seed = *seed * 1664525 + 1013904223;
    return *seed >> 8;
}
