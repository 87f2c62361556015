/* Buffered JSON output, without printf: a trace of a million events is written while a job is ending. */
#ifndef XR_TRACE_JSON_WRITER_H
#define XR_TRACE_JSON_WRITER_H

#include <stdint.h>
#include <string.h>

typedef struct {
    int file;
    int error; /* the first errno value; nothing is written after it */
    size_t used;
    char buffer[1 << 16];
} xr_json_writer;

void xr_json_flush(xr_json_writer *writer);

/* `size` is less than the buffer's: every text in a trace comes from a short field. */
static inline void xr_json_put_bytes(xr_json_writer *writer, const char *bytes, size_t size)
{
    if (writer->used + size > sizeof(writer->buffer))
        xr_json_flush(writer);
    memcpy(writer->buffer + writer->used, bytes, size);
    writer->used += size;
}

/* Text that is JSON already. */
static inline void xr_json_put(xr_json_writer *writer, const char *text)
{
    xr_json_put_bytes(writer, text, strlen(text));
}

/* Each of these writes `before`, which is JSON, and then a value. */

/* Quoted and escaped. Bytes that are not UTF-8 become U+FFFD. */
void xr_json_put_string(xr_json_writer *writer, const char *before, const char *text);
void xr_json_put_count(xr_json_writer *writer, const char *before, uint64_t value);
void xr_json_put_microseconds(xr_json_writer *writer, const char *before, int64_t nanoseconds);

#endif
