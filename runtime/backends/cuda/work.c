/* Decides between our own kernels and NCCL, and launches. */
#include "backends/cuda/cuda_backend.h"

static xrun_status compute(xr_backend *backend, const xr_compute_op *op, void *stream)
{
    return xr_compute_launch(((xr_cuda *)backend)->compute, op, stream);
}

/* Sets the transfer's path if one of our all-reduces takes it. */
static xrun_status try_own_all_reduce(xr_cuda *cuda, xr_transfer *transfer, bool grouped)
{
    transfer->path = NULL;
    if (transfer->workspace == NULL || transfer->count == 0)
        return XRUN_OK;
    const xr_team *team = xr_cuda_team(transfer->comm);
    xrun_algo algo = transfer->algo;
    /* NCCL runs a group's calls as one kernel, which ours cannot join. */
    if (algo == XRUN_ALGO_AUTO)
        algo = grouped ? XRUN_ALGO_NCCL : xr_all_reduce_choose(team, transfer->workspace, transfer);
    if (algo == XRUN_ALGO_NCCL)
        return XRUN_OK;
    return xr_all_reduce_launch(cuda->kernels, team, transfer->workspace, transfer, algo, &transfer->path);
}

static xrun_status transfer(xr_backend *backend, xr_transfer *transfers, size_t count)
{
    xr_cuda *cuda = (xr_cuda *)backend;
    for (size_t i = 0; i < count; i++)
        XR_TRY(try_own_all_reduce(cuda, &transfers[i], count > 1));
    return xr_cuda_nccl_transfers(cuda, transfers, count);
}

static int gemm_configs(xr_backend *backend, int a_format, int b_format, const char *const **names)
{
    return xr_gemm_config_names(((xr_cuda *)backend)->kernels, a_format, b_format, names);
}

static const xr_team *team_of(const xr_gemm_op *op)
{
    return op->comm == NULL ? NULL : xr_cuda_team(op->comm);
}

static bool needs_nccl(const xr_gemm_op *op)
{
    return op->comm != NULL && op->comm->channel.size > 1 && team_of(op) == NULL;
}

/* The part of the op that our kernels run: all of it, or the product that NCCL then sums. */
static xr_gemm_op own_part(const xr_gemm_op *op)
{
    xr_gemm_op part = *op;
    if (needs_nccl(op)) {
        part.comm = NULL;
        part.workspace = (xr_workspace_memory){0};
        part.out = (xr_operand){.pointer = op->out.pointer};
        part.epilogue = (xr_epilogue){0};
    }
    return part;
}

static int gemm_choose(xr_backend *backend, const xr_gemm_op *op)
{
    xr_gemm_op part = own_part(op);
    return xr_gemm_choose(((xr_cuda *)backend)->kernels, team_of(op), &part);
}

static uint64_t gemm_scratch_bytes(xr_backend *backend, const xr_gemm_op *op)
{
    xr_gemm_op part = own_part(op);
    return xr_gemm_scratch_bytes(((xr_cuda *)backend)->kernels, team_of(op), &part);
}

static xrun_status gemm(xr_backend *backend, const xr_gemm_op *op, void *stream, const char **path)
{
    xr_cuda *cuda = (xr_cuda *)backend;
    xr_gemm_op part = own_part(op);
    XR_TRY(xr_gemm_launch(cuda->kernels, team_of(op), &part, stream, path));
    if (!needs_nccl(op))
        return XRUN_OK;
    *path = "gemm then nccl";
    xr_transfer sum = {XR_ALL_REDUCE,          op->comm,        stream,          op->output,
                       .count = op->m * op->n, .send = op->out, .recv = op->out, .epilogue = op->epilogue};
    return xr_cuda_nccl_transfers(cuda, &sum, 1);
}

static xrun_status matmul(xr_backend *backend, const xr_gemm_op *op, void *stream, const char **path)
{
    *path = "cublas";
    return xr_blas_matmul(((xr_cuda *)backend)->kernels, op, stream);
}

const xr_work_ops xr_cuda_work_ops = {
    .compute = compute,
    .transfer = transfer,
    .gemm_configs = gemm_configs,
    .gemm_choose = gemm_choose,
    .gemm_scratch_bytes = gemm_scratch_bytes,
    .gemm = gemm,
    .matmul = matmul,
};
