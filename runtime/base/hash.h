#ifndef XR_BASE_HASH_H
#define XR_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

/* FNV-1a, continued from `hash`; start with 0. It tells ranks' histories apart, and guards no secret. */
static inline uint64_t xr_hash(uint64_t hash, const void *data, size_t bytes)
{
    hash ^= UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* The same for one word. Each step is a bijection, so sequences that differ in one word never collide. */
static inline uint64_t xr_hash_word(uint64_t hash, uint64_t word)
{
    hash = (hash + word + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

#endif
