/*
 * Pulls JSON from a file value by value, in constant memory. The first error sticks: after it every call
 * does nothing and every loop ends, so callers check `status` once.
 */
#ifndef XR_TRACE_JSON_READER_H
#define XR_TRACE_JSON_READER_H

#include "base/status.h"

enum { XR_JSON_DEPTH_MAX = 64, XR_JSON_TEXT_MAX = 128 };

typedef struct {
    int file;
    const char *path;
    xrun_status status;
    uint64_t line;
    int depth;
    bool fresh; /* no member of the innermost container has been read yet */
    size_t at, filled;
    unsigned char buffer[1 << 16];
} xr_json_reader;

typedef enum { XR_JSON_OTHER, XR_JSON_STRING, XR_JSON_NUMBER } xr_json_type;

typedef struct {
    xr_json_type type;
    char text[XR_JSON_TEXT_MAX]; /* cut short if need be; escapes beyond ASCII read as '?' */
    long double number;          /* exact for 64-bit integers */
} xr_json_value;

/* Skips a byte-order mark, and refuses compressed and UTF-16 files by name. */
void xr_json_open(xr_json_reader *reader, const char *path);

/* Checks that nothing follows the top-level value, and closes the file. */
xrun_status xr_json_close(xr_json_reader *reader);

/* Records a file error at the current line. */
void xr_json_fail(xr_json_reader *reader, const char *format, ...) XR_PRINTF(2);

/* If the next value starts with `bracket`, steps inside it. */
bool xr_json_enter(xr_json_reader *reader, char bracket);

/* Move to the next member, whose value the caller must read, or leave the container and return false. */
bool xr_json_next_key(xr_json_reader *reader, char key[XR_JSON_TEXT_MAX]);
bool xr_json_next_element(xr_json_reader *reader);

/* Reads any value. Objects and arrays are checked and skipped. */
void xr_json_read(xr_json_reader *reader, xr_json_value *value);

#endif
