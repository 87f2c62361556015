/* The host's loops over NVFP4 matrices. */
#ifndef XR_HOST_NVFP4_OPS_H
#define XR_HOST_NVFP4_OPS_H

#include "backends/host/compute/isa.h"
#include "core/compute.h"

void xr_host_quantize(const xr_quantize_op *op);
void xr_host_dequantize(const xr_quantize_op *op);
void xr_host_copy_blocks(const xr_copy_blocks_op *op);

/* Decodes `blocks` blocks of one row exactly, without the global scale. */
void xr_host_decode_row(const xr_isa *isa, float *destination, const xr_nvfp4_array *source, uint64_t row,
                        uint64_t first_block, uint64_t blocks);

#endif
