/* The plugins that tests/fixtures/net_plugins and the example build. */
#ifndef XR_TESTS_NET_PLUGINS_H
#define XR_TESTS_NET_PLUGINS_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

#define FIXTURE(name) XRUN_BUILD_DIR "/tests/net_plugins/libnccl-net-" name ".so"
#define EXAMPLE(name) XRUN_BUILD_DIR "/lib/libnccl-net-" name ".so"

static inline bool is_loaded(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    return library != NULL && dlclose(library) == 0;
}

/* One of a loaded fixture's counters, or -1. */
static inline int counter(const char *path, const char *name)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    if (library == NULL)
        return -1;
    int value = *(int *)dlsym(library, name);
    dlclose(library);
    return value;
}

#endif
