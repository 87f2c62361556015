#include "trace/json_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { END = -1, EXPONENT_MAX = 1000 };

void xr_json_fail(xr_json_reader *reader, const char *format, ...)
{
    if (reader->status != XRUN_OK)
        return;
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    reader->status =
        xr_fail(XRUN_ERROR_FILE, "%s:%llu: %s", reader->path, (unsigned long long)reader->line, cause);
    reader->at = reader->filled = 0;
}

static void fail_to_read(xr_json_reader *reader, const char *cause)
{
    reader->status = xr_fail(XRUN_ERROR_FILE, "cannot read %s: %s", reader->path, cause);
    reader->at = reader->filled = 0;
}

static bool refill(xr_json_reader *reader)
{
    if (reader->status != XRUN_OK)
        return false;
    ssize_t size;
    do
        size = read(reader->file, reader->buffer, sizeof(reader->buffer));
    while (size < 0 && errno == EINTR);
    reader->at = 0;
    reader->filled = size < 0 ? 0 : (size_t)size;
    if (size < 0)
        fail_to_read(reader, strerror(errno));
    return size > 0;
}

static inline int peek(xr_json_reader *reader)
{
    return reader->at < reader->filled || refill(reader) ? reader->buffer[reader->at] : END;
}

static inline bool take(xr_json_reader *reader, int expected)
{
    bool found = peek(reader) == expected;
    reader->at += found;
    return found;
}

static inline int peek_token(xr_json_reader *reader)
{
    for (;; reader->at++) {
        int next = peek(reader);
        if (next == '\n')
            reader->line++;
        else if (next != ' ' && next != '\t' && next != '\r')
            return next;
    }
}

static void unexpected(xr_json_reader *reader, const char *wanted)
{
    int next = peek(reader);
    if (next == END)
        xr_json_fail(reader, "the file ends where %s should be: it is truncated", wanted);
    else if (next >= ' ' && next < 0x7f)
        xr_json_fail(reader, "not JSON: expected %s, found '%c'", wanted, next);
    else
        xr_json_fail(reader, "not JSON: expected %s, found byte 0x%02x", wanted, (unsigned)next);
}

static bool take_token(xr_json_reader *reader, int expected)
{
    return peek_token(reader) == expected && take(reader, expected);
}

static bool starts_with(const xr_json_reader *reader, const char *bytes)
{
    return reader->filled >= strlen(bytes) && memcmp(reader->buffer, bytes, strlen(bytes)) == 0;
}

void xr_json_open(xr_json_reader *reader, const char *path)
{
    reader->file = open(path, O_RDONLY | O_CLOEXEC);
    reader->path = path;
    reader->status = XRUN_OK;
    reader->line = 1;
    reader->depth = 0;
    if (reader->file < 0)
        fail_to_read(reader, strerror(errno));
    else if (!refill(reader) && reader->status == XRUN_OK)
        fail_to_read(reader, "it is empty");
    else if (starts_with(reader, "\x1f\x8b"))
        fail_to_read(reader, "it is compressed; pipe it through zcat");
    else if (starts_with(reader, "\xff\xfe") || starts_with(reader, "\xfe\xff"))
        fail_to_read(reader, "it is UTF-16; save it as UTF-8");
    else if (starts_with(reader, "\xef\xbb\xbf"))
        reader->at = 3;
}

xrun_status xr_json_close(xr_json_reader *reader)
{
    if (peek_token(reader) != END)
        unexpected(reader, "the end of the file");
    if (reader->file >= 0)
        close(reader->file);
    return reader->status;
}

static int hex_digit(int character)
{
    static const char digits[] = "0123456789abcdef";
    const char *found = character < '0' ? NULL : strchr(digits, character | 0x20);
    return found == NULL ? -1 : (int)(found - digits);
}

static int read_escape(xr_json_reader *reader)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; i < strlen(letters); i++) {
        if (take(reader, letters[i]))
            return meanings[i];
    }
    int code = 0;
    int digits = 0;
    if (take(reader, 'u')) {
        for (int digit; digits < 4 && (digit = hex_digit(peek(reader))) >= 0; digits++, reader->at++)
            code = code * 16 + digit;
    }
    if (digits < 4)
        unexpected(reader, "an escape sequence");
    return code > 0 && code < 0x80 ? code : '?';
}

/* The opening quote has been taken. */
static void read_string(xr_json_reader *reader, char *text)
{
    size_t length = 0;
    for (int next; (next = peek(reader)) != '"' && next >= ' ';) {
        reader->at++;
        text[length] = (char)(next == '\\' ? read_escape(reader) : next);
        length += length < XR_JSON_TEXT_MAX - 1;
    }
    text[length] = '\0';
    if (!take(reader, '"'))
        unexpected(reader, "a closing quote");
}

/* Appends a run of digits to `value`, and returns its length. */
static int read_digits(xr_json_reader *reader, long double *value)
{
    int count = 0;
    for (int next; (next = peek(reader)) >= '0' && next <= '9' && count < EXPONENT_MAX; reader->at++, count++)
        *value = *value * 10 + (next - '0');
    if (count == 0)
        unexpected(reader, "a digit");
    if (count == EXPONENT_MAX)
        xr_json_fail(reader, "a number has %d digits or more", EXPONENT_MAX);
    return count;
}

/* Not strtod, which depends on the embedder's locale. */
static long double read_number(xr_json_reader *reader)
{
    bool negative = take(reader, '-');
    long double value = 0;
    long double exponent = 0;
    read_digits(reader, &value);
    int decimals = take(reader, '.') ? read_digits(reader, &value) : 0;
    if (take(reader, 'e') || take(reader, 'E')) {
        bool shrinks = !take(reader, '+') && take(reader, '-');
        read_digits(reader, &exponent);
        exponent = shrinks ? -fminl(exponent, EXPONENT_MAX) : fminl(exponent, EXPONENT_MAX);
    }
    long double scale = 1;
    int shift = (int)exponent - decimals;
    for (int i = 0; i < shift || i < -shift; i++)
        scale *= 10;
    value = shift < 0 ? value / scale : value * scale;
    return negative ? -value : value;
}

static void read_word(xr_json_reader *reader, const char *word)
{
    for (const char *letter = word; *letter != '\0'; letter++) {
        if (!take(reader, *letter))
            unexpected(reader, "a value");
    }
}

bool xr_json_enter(xr_json_reader *reader, char bracket)
{
    if (!take_token(reader, bracket))
        return false;
    if (++reader->depth > XR_JSON_DEPTH_MAX)
        xr_json_fail(reader, "values are nested more than %d deep", XR_JSON_DEPTH_MAX);
    reader->fresh = true;
    return true;
}

static bool next_member(xr_json_reader *reader, char closing, const char *wanted)
{
    bool fresh = reader->fresh;
    reader->fresh = false;
    if (take_token(reader, closing)) {
        reader->depth--;
        return false;
    }
    if (!fresh && !take_token(reader, ','))
        unexpected(reader, wanted);
    return reader->status == XRUN_OK;
}

bool xr_json_next_element(xr_json_reader *reader)
{
    return next_member(reader, ']', "',' or ']'");
}

bool xr_json_next_key(xr_json_reader *reader, char key[XR_JSON_TEXT_MAX])
{
    if (!next_member(reader, '}', "',' or '}'"))
        return false;
    if (!take_token(reader, '"'))
        unexpected(reader, "a key");
    read_string(reader, key);
    if (!take_token(reader, ':'))
        unexpected(reader, "':'");
    return reader->status == XRUN_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): XR_JSON_DEPTH_MAX bounds it */
void xr_json_read(xr_json_reader *reader, xr_json_value *value)
{
    int next = peek_token(reader);
    xr_json_type type = XR_JSON_OTHER;
    if (take(reader, '"')) {
        type = XR_JSON_STRING;
        read_string(reader, value->text);
    } else if (next == '-' || (next >= '0' && next <= '9')) {
        type = XR_JSON_NUMBER;
        value->number = read_number(reader);
    } else if (xr_json_enter(reader, '{')) {
        while (xr_json_next_key(reader, value->text))
            xr_json_read(reader, value);
    } else if (xr_json_enter(reader, '[')) {
        while (xr_json_next_element(reader))
            xr_json_read(reader, value);
    } else if (next == 't' || next == 'f') {
        read_word(reader, next == 't' ? "true" : "false");
    } else {
        read_word(reader, "null");
    }
    value->type = type;
}
