"""Comm: the collectives and the fused GEMM of a process group."""

from types import TracebackType
from typing import Any, overload

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _is_any_autocast_enabled

from xrun._error import Error
from xrun._library import lib
from xrun.torch import _collectives, _groups
from xrun.torch._nvfp4 import Nvfp4
from xrun.torch._operators import runs_directly

DEFAULT_EPS = 1e-6


def _full_device(device: torch.device | str | int | None) -> torch.device:
    """As a tensor on it would give it."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.empty(0, device=device).device


def _check_like(name: str, tensor: Tensor | None, shape: tuple[int, ...], like: Tensor, or_f32: bool = False) -> None:
    if tensor is None:
        return
    if tensor.shape != shape or not (tensor.dtype == like.dtype or (or_f32 and tensor.dtype == torch.float32)):
        wanted = f"{like.dtype}{' or torch.float32' if or_f32 else ''} of the shape {list(shape)}"
        raise Error("argument", f"{name} must be {wanted}, not {tensor.dtype} of {list(tensor.shape)}")


def is_f32(operand: Any) -> bool:
    return operand is not None and getattr(operand, "dtype", None) == torch.float32


def _is_autocast(operand: Any) -> bool:
    """Whether torch.autocast would cast it as an operand of F.linear."""
    if not isinstance(operand, Tensor) or operand.dtype not in (torch.float32, *_collectives.HALVES):
        return False
    return not operand.is_meta and torch.is_autocast_enabled(operand.device.type)


def product_dtype(a: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype(a.device.type) if _is_any_autocast_enabled() and _is_autocast(a) else a.dtype


def _product_operands(a: Any, w: Any, bias: Any) -> tuple[Any, Any, Any]:
    if _is_any_autocast_enabled():
        a, w, bias = (each.to(product_dtype(each)) if _is_autocast(each) else each for each in (a, w, bias))
    # The NVFP4 kernels take 16-bit activations, and rounding wider ones would lose what the caller kept.
    if isinstance(w, Nvfp4) and isinstance(a, Tensor) and a.dtype in (torch.float32, torch.float64):
        w = w.dequantize(a.dtype)
    return a, w, bias


def _promoted(operand: Any) -> Any:
    """Autocast rounds nothing that follows a product, and there f16 meets bf16 in f32."""
    return operand.float() if _is_autocast(operand) and operand.dtype != product_dtype(operand) else operand


class Comm:
    """xrun's operations among the ranks of a process group. Making one is collective over that group.

    `group` is the default one if left out, and `device` the current GPU, or else the CPU. A rank waits for
    another for `timeout` seconds, or without a limit if that is None. With `check`, a call returns only once
    every rank has made the same one; it never waits for the GPU.
    """

    def __init__(
        self,
        group: dist.ProcessGroup | None = None,
        device: torch.device | str | int | None = None,
        *,
        timeout: float | None = 60,
        check: bool = True,
    ) -> None:
        if group is None:
            group = dist.group.WORLD
        if group is None:
            raise Error("argument", "there is no default process group: call init_process_group first")
        if not isinstance(group, dist.ProcessGroup):
            raise Error("argument", f"group must be a process group that this rank is in, not {group!r}")
        self._attach(_groups.Group(group, _full_device(device), timeout, check))

    def _attach(self, opened: _groups.Group) -> None:
        self.device = opened.device
        self.rank = opened.rank
        self.size = opened.size
        self._name = opened.name
        self._identity = opened.identity

    def __getstate__(self) -> dict[str, Any]:
        return self._identity._asdict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._attach(_groups.find_like(_groups.Identity(**state)))

    def __copy__(self) -> "Comm":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Comm":
        return self

    @overload
    def all_reduce(
        self, x: Tensor, op: str = ..., *, residual: Tensor | None = ..., batch_invariant: bool = ...
    ) -> Tensor: ...

    @overload
    def all_reduce(
        self,
        x: Tensor,
        op: str = ...,
        *,
        residual: Tensor | None = ...,
        norm_weight: Tensor,
        eps: float = ...,
        batch_invariant: bool = ...,
    ) -> tuple[Tensor, Tensor]: ...

    def all_reduce(
        self,
        x: Tensor,
        op: str = "sum",
        *,
        residual: Tensor | None = None,
        norm_weight: Tensor | None = None,
        eps: float = DEFAULT_EPS,
        batch_invariant: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The ranks' sum plus `residual`, as a new tensor. With `norm_weight`: its RMSNorm, and the sum."""
        if residual is None and norm_weight is None and runs_directly(x):
            return _collectives.all_reduce_alone(self._name, x, op, batch_invariant)
        run = _collectives.all_reduce.given(x, residual, norm_weight)
        if residual is not None or norm_weight is not None:
            _check_like("residual", residual, x.shape, x)
            _check_like("norm_weight", norm_weight, x.shape[-1:], x)
        results = run(self._name, x, residual, norm_weight, eps, op, batch_invariant)
        return results[0] if norm_weight is None else (results[0], results[1])

    def all_reduce_(self, x: Tensor, op: str = "sum", *, batch_invariant: bool = False) -> Tensor:
        """In place. It returns `x`."""
        if runs_directly(x) and x.is_contiguous():
            _collectives.all_reduce_in_place(self._name, x, op, batch_invariant)
            return x
        return x.copy_(self.all_reduce(x, op, batch_invariant=batch_invariant))

    def all_gather(self, x: Tensor) -> Tensor:
        """The ranks' tensors, joined along dimension 0."""
        return _collectives.all_gather.given(x)(self._name, x)

    def reduce_scatter(self, x: Tensor, op: str = "sum") -> Tensor:
        """This rank's part of the ranks' sum, which is split evenly along dimension 0."""
        run = _collectives.reduce_scatter.given(x)
        self._check_splits("reduce_scatter", x)
        return run(self._name, x, op)

    def all_to_all(self, x: Tensor) -> Tensor:
        """Splits evenly along dimension 0, sends part r to rank r, and joins what arrives in rank order."""
        run = _collectives.all_to_all.given(x)
        self._check_splits("all_to_all", x)
        return run(self._name, x)

    def _check_splits(self, operation: str, x: Tensor) -> None:
        if x.dim() == 0 or x.shape[0] % self.size != 0:
            raise Error("argument", f"{operation} cannot split dimension 0 of {list(x.shape)} among {self.size} ranks")

    @overload
    def gemm_allreduce(
        self, a: Tensor, w: Tensor | Nvfp4, *, bias: Tensor | None = ..., residual: Tensor | None = ...
    ) -> Tensor: ...

    @overload
    def gemm_allreduce(
        self,
        a: Tensor,
        w: Tensor | Nvfp4,
        *,
        bias: Tensor | None = ...,
        residual: Tensor | None = ...,
        norm_weight: Tensor,
        eps: float = ...,
    ) -> tuple[Tensor, Tensor]: ...

    def gemm_allreduce(
        self,
        a: Tensor,
        w: Tensor | Nvfp4,
        *,
        bias: Tensor | None = None,
        residual: Tensor | None = None,
        norm_weight: Tensor | None = None,
        eps: float = DEFAULT_EPS,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The ranks' sum of a[..., K] @ w[N, K].T, plus `bias` and `residual`, which are added once.

        With `norm_weight`, it gives the RMSNorm of that sum, and the sum. An f32 residual makes the sum f32.
        """
        a, w, bias = _product_operands(a, w, bias)
        if _is_any_autocast_enabled():
            residual, norm_weight = _promoted(residual), _promoted(norm_weight)
        if isinstance(w, Nvfp4):
            weights, scales, global_scale = w.operands()
            run = _collectives.gemm_allreduce.given(a, global_scale, scales, bias, residual, norm_weight)
        else:
            weights, scales, global_scale = w, None, None
            run = _collectives.gemm_allreduce.given(a, w, bias, residual, norm_weight)
        n = _check_product(a, w)
        if bias is not None or residual is not None or norm_weight is not None:
            is_half = a.dtype in _collectives.HALVES
            if bias is not None:
                _check_like("bias", bias, (n,), a, or_f32=is_half and is_f32(residual))
            _check_like("residual", residual, (*a.shape[:-1], n), a, or_f32=is_half)
            _check_like("norm_weight", norm_weight, (n,), a, or_f32=is_half)
        results = run(self._name, a, n, weights, scales, global_scale, bias, residual, norm_weight, eps)
        return results[0] if norm_weight is None else (results[0], results[1])

    def linear(self, a: Tensor, w: Tensor | Nvfp4, bias: Tensor | None = None) -> Tensor:
        """a[..., K] @ w[N, K].T + bias on this rank alone: F.linear, for NVFP4 weights too."""
        a, w, bias = _product_operands(a, w, bias)
        if not isinstance(w, Nvfp4):
            runs_directly(a, w, bias)
            _check_like("bias", bias, (_check_product(a, w),), a)
            return torch.nn.functional.linear(a, w, bias)
        weights, scales, global_scale = w.operands()
        run = _collectives.multiply.given(a, global_scale, scales, bias)
        n = _check_product(a, w)
        if bias is None:
            return run(self._name, a, n, weights, scales, global_scale)
        _check_like("bias", bias, (n,), a)
        return run(self._name, a, n, weights, scales, global_scale).add_(bias)

    def barrier(self) -> None:
        """Among the hosts only: queued work may still be running."""
        _groups.world(self._name, self.device).meet(lib.xrun_barrier)

    def synchronize(self) -> None:
        """Waits for the current stream and those that the communicator has used, and raises their failures."""
        _groups.world(self._name, self.device).synchronize()

    def tune(self) -> None:
        """Collective: measures which algorithm is fastest at which size, and caches that for later jobs."""
        _groups.world(self._name, self.device).meet(lib.xrun_comm_tune, None)

    @property
    def last_path(self) -> str:
        """How the latest operation on `device` ran: "oneshot", "nccl", "host" and so on."""
        return _groups.world(self._name, self.device).last_path()

    @property
    def timeout(self) -> float | None:
        return _groups.find(self._name).timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        _groups.find(self._name).set_timeout(seconds)

    @property
    def closed(self) -> bool:
        return not _groups.is_open(self._name)

    def close(self) -> None:
        """Waits for this rank's queued work, and frees everything. It is not collective."""
        _groups.close(self._name, wait=True)

    def __enter__(self) -> "Comm":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, value: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _groups.close(self._name, wait=kind is None)

    def __repr__(self) -> str:
        return f"Comm(rank {self.rank} of {self.size} on {self.device}{', closed' if self.closed else ''})"


def _check_product(a: Tensor, w: Tensor | Nvfp4) -> int:
    """Gives N."""
    shape, given = w.shape, a.shape
    if len(shape) != 2 or not given or given[-1] != shape[1]:
        raise Error("argument", f"a is {list(a.shape)} and w is {list(shape)}: they must be [..., K] and [N, K]")
    if isinstance(w, Nvfp4):
        if a.dtype not in _collectives.HALVES:
            raise Error("argument", f"NVFP4 weights take floating-point activations of 16 bits or more, not {a.dtype}")
    elif a.dtype != w.dtype:
        raise Error("argument", f"a is {a.dtype}, but w is {w.dtype}")
    return shape[0]
