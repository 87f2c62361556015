/* The Lua modules that the build compiles into the program. */
#ifndef XR_CLI_EMBEDDED_H
#define XR_CLI_EMBEDDED_H

#include <stddef.h>

typedef struct {
    const char *name;
    const unsigned char *bytecode;
    size_t size;
} xr_embedded_module;

/* Ends with a NULL name. */
extern const xr_embedded_module xr_embedded_modules[];

#endif
