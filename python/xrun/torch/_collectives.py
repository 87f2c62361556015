"""The operators behind Comm. Whatever depends on sizes or strides is decided here, and not in traced code."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from xrun._library import lib
from xrun.torch import _groups
from xrun.torch._context import DTYPES
from xrun.torch._operators import operator
from xrun.torch._world import K_MULTIPLE, N_MULTIPLE, Epilogue, World

HALVES = (torch.bfloat16, torch.float16)
_ALIGNMENT = 16


def aligned(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous() and tensor.data_ptr() % _ALIGNMENT == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _epilogue(total: Tensor, residual: Tensor | None, norm_weight: Tensor | None, eps: float) -> Epilogue | None:
    if norm_weight is None:
        return None if residual is None else Epilogue(aligned(residual), None, None, eps)
    residual = None if residual is None else aligned(residual)
    return Epilogue(residual, aligned(norm_weight), torch.empty_like(total, dtype=norm_weight.dtype), eps)


def _results(total: Tensor, epilogue: Epilogue | None) -> list[Tensor]:
    return [total] if epilogue is None or epilogue.norm_out is None else [epilogue.norm_out, total]


def _blank_results(
    like: Tensor, shape: tuple[int, ...], residual: Tensor | None, norm_weight: Tensor | None
) -> list[Tensor]:
    total = like.new_empty(shape, dtype=(like if residual is None else residual).dtype)
    return [total] if norm_weight is None else [like.new_empty(shape), total]


@operator(lambda comm, x, residual, norm_weight, *_: _blank_results(x, x.shape, residual, norm_weight))
def all_reduce(
    comm: str,
    x: Tensor,
    residual: Tensor | None,
    norm_weight: Tensor | None,
    eps: float,
    op: str,
    batch_invariant: bool,
) -> list[Tensor]:
    x = x.contiguous()
    total = torch.empty_like(x)
    epilogue = _epilogue(total, residual, norm_weight, eps)
    _groups.world(comm, x.device).collective(lib.xrun_all_reduce, x, total, op, batch_invariant, epilogue)
    return _results(total, epilogue)


def all_reduce_alone(comm: str, x: Tensor, op: str, batch_invariant: bool) -> Tensor:
    """The commonest eager call, by the shortest way."""
    x = x.contiguous()
    total = torch.empty_like(x)
    _groups.world(comm, x.device).collective(lib.xrun_all_reduce, x, total, op, batch_invariant)
    return total


def all_reduce_in_place(comm: str, x: Tensor, op: str, batch_invariant: bool) -> None:
    """No operator, since one that mutates cannot be ordered."""
    _groups.world(comm, x.device).collective(lib.xrun_all_reduce, x, x, op, batch_invariant)
    torch._C._increment_version((x,))


def _move(function: Callable[..., int], comm: str, x: Tensor, result: Tensor) -> None:
    world = _groups.world(comm, x.device)
    if x.dtype in DTYPES:
        world.collective(function, x.contiguous(), result)
    else:
        world.move_as_bytes(function, x.contiguous(), result)


def _blank_gathered(comm: str, x: Tensor) -> Tensor:
    rows, *rest = x.shape or (1,)
    return x.new_empty(rows * _groups.find(comm).size, *rest)


@operator(_blank_gathered)
def all_gather(comm: str, x: Tensor) -> Tensor:
    result = _blank_gathered(comm, x)
    _move(lib.xrun_all_gather, comm, x, result)
    return result


@operator(lambda comm, x: x.new_empty(x.shape))
def all_to_all(comm: str, x: Tensor) -> Tensor:
    result = torch.empty_like(x, memory_format=torch.contiguous_format)
    _move(lib.xrun_all_to_all, comm, x, result)
    return result


def _blank_scattered(comm: str, x: Tensor, *_: Any) -> Tensor:
    rows, *rest = x.shape
    return x.new_empty(rows // _groups.find(comm).size, *rest)


@operator(_blank_scattered)
def reduce_scatter(comm: str, x: Tensor, op: str) -> Tensor:
    result = _blank_scattered(comm, x)
    _groups.world(comm, x.device).collective(lib.xrun_reduce_scatter, x.contiguous(), result, op)
    return result


def _ready_nvfp4(weights: Tensor, scales: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Packed weights have no scales."""
    if scales is not None:
        return aligned(weights), aligned(scales)
    source = getattr(weights, "source", None)  # a compiler's own copy has none
    if source is not None:
        source.refresh(weights)
    return weights, None


@operator(lambda comm, a, n, *_: a.new_empty(*a.shape[:-1], n))
def multiply(comm: str, a: Tensor, n: int, weights: Tensor, scales: Tensor | None, global_scale: Tensor) -> Tensor:
    """By NVFP4 weights, on this rank alone. It is ordered because the first makes the shared workspace."""
    *batch, _ = a.shape
    product = a.new_empty(*batch, n)
    world = _groups.world(comm, a.device)
    world.gemm(lib.xrun_gemm_multiply, aligned(a), *_ready_nvfp4(weights, scales), global_scale, product)
    return product


def _blank_products(comm: str, a: Tensor, n: int, *rest: Any) -> list[Tensor]:
    *_, residual, norm_weight, _ = rest
    return _blank_results(a, (*a.shape[:-1], n), residual, norm_weight)


def _reduce_product(
    world: World, total: Tensor, bias: Tensor | None, residual: Tensor | None, norm_weight: Tensor | None, eps: float
) -> list[Tensor]:
    """An all-reduce adds one term and a norm, of its own dtype unless that is f64. Others are done here."""
    dtype, terms = total.dtype, [term for term in (bias, residual) if term is not None]
    operands = terms if norm_weight is None else [*terms, norm_weight]
    fuses = len(terms) < 2 and all(each.dtype == dtype != torch.float64 for each in operands)
    if bias is not None or not fuses:
        world.compare_epilogue(bias, residual, norm_weight, eps)
    if fuses:
        epilogue = _epilogue(total, terms[0].expand_as(total) if terms else None, norm_weight, eps)
        world.collective(lib.xrun_all_reduce, total, total, epilogue=epilogue)
        return _results(total, epilogue)
    world.collective(lib.xrun_all_reduce, total, total)
    if terms:
        total = total.to(torch.promote_types(dtype, torch.float32))
        for term in terms:
            total.add_(term)
        total = total.to(terms[-1].dtype)
    if norm_weight is None:
        return [total]
    if dtype == torch.float64:
        return [torch.nn.functional.rms_norm(total, norm_weight.shape, norm_weight, eps), total]
    normed = torch.empty_like(total, dtype=dtype)
    world.rmsnorm(total, aligned(norm_weight), eps, normed)
    return [normed, total]


@operator(_blank_products)
def gemm_allreduce(
    comm: str,
    a: Tensor,
    n: int,
    weights: Tensor,
    scales: Tensor | None,
    global_scale: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    norm_weight: Tensor | None,
    eps: float,
) -> list[Tensor]:
    world = _groups.world(comm, a.device)
    *batch, k = a.shape
    fits = math.prod(batch) * n * a.itemsize <= world.workspace_bytes()
    if global_scale is None:
        fits = fits and a.dtype in HALVES and n % N_MULTIPLE == 0 and k % K_MULTIPLE == 0 and k > 0
        weights = aligned(weights) if fits else weights
    else:
        weights, scales = _ready_nvfp4(weights, scales)
    if fits:
        if residual is not None and bias is not None and bias.dtype != a.dtype:
            # libxrun takes no f32 bias. With zeros it still compares whether the ranks have one.
            residual = residual + bias
            bias = a.new_zeros(n)
        total = (a if residual is None else residual).new_empty(*batch, n)
        wide_weight = None
        if norm_weight is not None and norm_weight.dtype != a.dtype:
            # libxrun fuses no such weight. With a stand-in it still compares the ranks' norms, and then we redo it.
            wide_weight, norm_weight = aligned(norm_weight), a.new_empty(n)
        epilogue = _epilogue(total, residual, norm_weight, eps)
        bias = None if bias is None else aligned(bias)
        world.gemm(lib.xrun_gemm_run, aligned(a), weights, scales, global_scale, total, bias, epilogue)
        results = _results(total, epilogue)
        if wide_weight is not None:
            world.rmsnorm(total, wide_weight, eps, results[0])
        return results
    total = a.new_empty(*batch, n)
    if global_scale is not None:
        world.gemm(lib.xrun_gemm_multiply, aligned(a), weights, scales, global_scale, total)
    elif batch:
        torch.matmul(a, weights.T, out=total)
    else:  # where matmul would resize `out`, and warn
        torch.mv(weights, a, out=total)
    return _reduce_product(world, total, bias, residual, norm_weight, eps)
