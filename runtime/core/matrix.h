/* An xrun_matrix that has been checked against its tensors. */
#ifndef XR_CORE_MATRIX_H
#define XR_CORE_MATRIX_H

#include "core/submit.h"

typedef struct {
    uint64_t rows;
    uint64_t columns;
    int format; /* a dtype, or XRUN_NVFP4 */
    xr_span values;
    xr_span scales; /* zeroed for a dense matrix */
    xrun_scale_layout layout;
    float global_scale; /* 1 for a dense matrix */
} xr_matrix;

/* `role` names the matrix in errors: "the source". Neither dimension of the result is 0. */
xrun_status xr_matrix_resolve(xrun_context *context, const xrun_matrix *matrix, const char *role,
                              xr_matrix *resolved);

/* "nvfp4", or the name of a dtype; never NULL. */
const char *xr_format_name(int format);

#endif
