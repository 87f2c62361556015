#include "base/vector.h"

#include "base/size.h"

#include <string.h>

xrun_status xr_vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    size_t larger = xr_max(needed, xr_max(8, *capacity * 2));
    void *array = NULL;
    memcpy(&array, items, sizeof(array));
    array = reallocarray(array, larger, item_size);
    if (array == NULL)
        return xr_out_of_memory();
    memcpy(items, &array, sizeof(array));
    *capacity = larger;
    return XRUN_OK;
}
