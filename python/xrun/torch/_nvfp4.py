"""NVFP4 weights. The format, and all arithmetic on it, is libxrun's."""

import ctypes
import functools
import math
import os
from collections.abc import Callable
from ctypes import byref
from typing import Any

import torch
from torch import Tensor

from xrun import _library
from xrun._error import Error
from xrun._library import lib
from xrun.torch._collectives import aligned
from xrun.torch._context import Context
from xrun.torch._operators import operator, runs_directly

BLOCK = 16  # values that share a scale
CODES_PER_BYTE = 2
_ANY_GEMM = 0


@functools.cache
def local_context(device: torch.device) -> Context:
    """For work that involves no other rank. It lasts as long as the process."""
    return Context(device)


os.register_at_fork(after_in_child=local_context.cache_clear)


def describe(context: Context, codes: Tensor, scales: Tensor, global_scale: float) -> _library.xrun_matrix:
    return _library.xrun_matrix(
        rows=codes.shape[0],
        columns=codes.shape[1] * CODES_PER_BYTE,
        values=context.tensor(codes),
        scales=context.tensor(scales),
        global_scale=global_scale,
    )


def blank_parts(rows: int, columns: int, device: torch.device) -> tuple[Tensor, Tensor]:
    codes = torch.empty(rows, columns // CODES_PER_BYTE, dtype=torch.uint8, device=device)
    return codes, torch.empty(rows, columns // BLOCK, dtype=torch.float8_e4m3fn, device=device)


def _blank_quantized(weight: Tensor, _: float | None) -> list[Tensor]:
    rows, columns = weight.shape
    return [*blank_parts(rows, columns, weight.device), weight.new_empty((), dtype=torch.float32)]


@operator(_blank_quantized, ordered=False)
def quantize(weight: Tensor, global_scale: float | None) -> list[Tensor]:
    weight, context = aligned(weight), local_context(weight.device)
    codes, scales, stored_scale = _blank_quantized(weight, global_scale)
    with context.lock:
        stream = context.stream()  # first, so that finding the global scale waits for it
        if global_scale is None:
            found = ctypes.c_float()
            context.call(lib.xrun_nvfp4_global_scale, context.tensor(weight), byref(found))
            global_scale = found.value
        matrix = describe(context, codes, scales, global_scale)
        context.call(lib.xrun_nvfp4_quantize, byref(matrix), context.tensor(weight), stream)
    return [codes, scales, stored_scale.fill_(global_scale)]


def _blank_values(codes: Tensor, _: Tensor) -> Tensor:
    return codes.new_empty((codes.shape[0], codes.shape[1] * CODES_PER_BYTE), dtype=torch.float32)


@operator(_blank_values, ordered=False)
def decode(codes: Tensor, scales: Tensor) -> Tensor:
    """Code x scale, which is exact. The global scale is on the device, where reading it would mean a wait."""
    values, context = _blank_values(codes, scales), local_context(codes.device)
    codes, scales = aligned(codes), aligned(scales)
    with context.lock:
        matrix = describe(context, codes, scales, 1)
        context.call(lib.xrun_nvfp4_dequantize, context.tensor(values), byref(matrix), context.stream())
    return values


def pack_into(packed: Tensor, codes: Tensor, scales: Tensor) -> None:
    context = local_context(packed.device)
    codes, scales = aligned(codes), aligned(scales)
    plain = describe(context, codes, scales, 1)
    result = _library.xrun_matrix(
        rows=plain.rows,
        columns=plain.columns,
        values=context.tensor(packed),
        layout=_library.LAYOUT_PACKED,
        global_scale=1,
    )
    with context.lock:
        context.call(lib.xrun_gemm_pack, _ANY_GEMM, byref(result), byref(plain), context.stream())


def _blank_packed(codes: Tensor, _: Tensor, n: int, k: int) -> Tensor:
    return codes.new_empty(lib.xrun_gemm_packed_bytes(int(n), int(k)), dtype=torch.uint8)


@operator(_blank_packed, ordered=False)
def pack(codes: Tensor, scales: Tensor, n: int, k: int) -> Tensor:
    if codes.shape != (n, k // CODES_PER_BYTE):
        raise Error("argument", f"codes must be {[n, k // CODES_PER_BYTE]}, not {list(codes.shape)}")
    packed = _blank_packed(codes, scales, n, k)
    pack_into(packed, codes, scales)
    return packed


def _can_look_at(tensor: Tensor) -> bool:
    """Whether its values can be read, which means a wait."""
    if not runs_directly(tensor) or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _as_codes(codes: Tensor) -> Tensor:
    if codes.dtype not in (torch.uint8, torch.float4_e2m1fn_x2):
        raise Error("argument", f"codes must be torch.uint8, with two in each byte, not {codes.dtype}")
    return codes.view(torch.uint8)


def _as_scales(scales: Tensor) -> Tensor:
    if scales.dtype not in (torch.float8_e4m3fn, torch.uint8):
        raise Error("argument", f"scales must be torch.float8_e4m3fn, or its bits as torch.uint8, not {scales.dtype}")
    scales = scales.view(torch.float8_e4m3fn)
    if _can_look_at(scales) and not (scales.float() >= 0).all():
        raise Error("argument", "a scale is negative or NaN")
    return scales


def _as_global_scale(scale: Tensor) -> Tensor:
    if scale.numel() != 1:
        raise Error("argument", f"the global scale must be one number, not {list(scale.shape)}")
    scale = scale.to(torch.float32).reshape(())
    if _can_look_at(scale) and not 0 < scale.item() < math.inf:
        raise Error("argument", f"the global scale must be positive and finite, not {scale.item()}")
    return scale


_PARTS = {"codes": _as_codes, "scales": _as_scales, "global_scale": _as_global_scale}


def _check_pair(codes: Tensor, scales: Tensor) -> None:
    if scales.dim() != 2 or codes.shape != (scales.shape[0], scales.shape[1] * BLOCK // CODES_PER_BYTE):
        raise Error(
            "argument",
            f"codes and scales must be [N, K / 2] and [N, K / 16], not {list(codes.shape)} and {list(scales.shape)}",
        )
    if codes.device != scales.device:
        raise Error("argument", f"codes are on {codes.device}, but scales are on {scales.device}")


def check_loaded_shape(key: str, given: Tensor, own: Tensor) -> None:
    """PyTorch would report it only after loading the rest."""
    if given.shape != own.shape:
        raise Error("argument", f"size mismatch for {key}: it must be {list(own.shape)}, not {list(given.shape)}")


class Nvfp4(torch.nn.Module):
    """A matrix [N, K] whose values are code x scale x global_scale.

    `codes` is uint8 [N, K / 2], and `scales` is float8_e4m3fn [N, K / 16], as in a checkpoint. It is a module,
    so that it moves and is saved with the layer that holds it.
    """

    codes: Tensor
    scales: Tensor
    global_scale: Tensor

    def __init__(self, codes: Tensor, scales: Tensor, global_scale: float | Tensor = 1.0) -> None:
        super().__init__()
        if not isinstance(global_scale, Tensor):
            global_scale = torch.full((), global_scale, dtype=torch.float32, device=codes.device)
        runs_directly(codes, scales, global_scale)
        codes, scales = _as_codes(codes), _as_scales(scales)
        _check_pair(codes, scales)
        global_scale = _as_global_scale(global_scale.to(codes.device))
        if _can_look_at(codes):
            codes, scales = aligned(codes), aligned(scales)
        self.shape = torch.Size((codes.shape[0], codes.shape[1] * CODES_PER_BYTE))
        self.register_buffer("codes", codes.contiguous())
        self.register_buffer("scales", scales.contiguous())
        self.register_buffer("global_scale", global_scale)

    @classmethod
    def quantize(cls, weight: Tensor, global_scale: float | None = None) -> "Nvfp4":
        """By default the global scale uses the format's whole range. Finding it waits for the GPU."""
        run = quantize.given(weight)
        if weight.dim() != 2 or weight.shape[1] % BLOCK != 0:
            raise Error("argument", f"NVFP4 is for [N, K] with K a multiple of {BLOCK}, not {list(weight.shape)}")
        return cls(*run(weight, global_scale))

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        if not dtype.is_floating_point:
            raise Error("argument", f"dtype must be a floating-point one, not {dtype}")
        values = decode.given(self.codes, self.scales)(self.codes.to(self.device), self.scales.to(self.device))
        return values.to(torch.float64 if dtype == torch.float64 else torch.float32).mul_(self.global_scale).to(dtype)

    def shard(self, rank: int, size: int, dim: int = -1) -> "Nvfp4":
        """A copy of one of `size` equal parts: of N with `dim` 0, and of K with 1 or -1."""
        if self.scales.shape[dim] % size != 0 or not 0 <= rank < size:
            raise Error(
                "argument",
                f"dimension {dim} of an NVFP4 matrix of {list(self.shape)} has no part {rank} of {size}: "
                f"it must split evenly, and K into whole blocks of {BLOCK}",
            )
        codes, scales = (part.chunk(size, dim)[rank].to(self.device, copy=True) for part in (self.codes, self.scales))
        return Nvfp4(codes, scales, self.global_scale.clone())

    @property
    def device(self) -> torch.device:
        return self.global_scale.device

    def operands(self) -> tuple[Tensor, Tensor | None, Tensor]:
        """What the GEMM's operators take. A module's attributes are several times slower than its dict."""
        buffers: dict[str, Tensor] = self._buffers  # type: ignore[assignment]
        return buffers["codes"], buffers["scales"], buffers["global_scale"]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Nvfp4":
        """Shows the buffers as bytes, so that `model.half()` or `model.to(dtype)` does not convert the scales."""

        def on_bytes(part: Tensor) -> Tensor:
            moved = fn(part.view(-1).view(torch.uint8))
            if moved.dtype != torch.uint8:  # model.type(dtype) converts integers too
                return part.to(moved.device)
            return moved.view(part.dtype).view(part.shape)

        super()._apply(on_bytes, recurse)  # type: ignore[no-untyped-call]
        return self

    def parts_in(self, state: dict[str, Any], prefix: str) -> dict[str, Tensor]:
        """Those that a state dict has, by their keys, checked and read as the constructor does."""
        parts = {}
        for name, read in _PARTS.items():
            key = prefix + name
            if isinstance(state.get(key), Tensor):
                try:
                    with torch.inference_mode(False):  # or it could be written to only in that mode
                        parts[key] = read(state[key].detach())
                except Error as failure:
                    raise Error(failure.kind, f"cannot load {key}: {failure}") from None
                check_loaded_shape(key, parts[key], getattr(self, name))
        return parts

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        parts = self.parts_in(state, prefix)
        if self.scales.dtype == torch.uint8:  # put there by hand, and copy_ would convert into it
            self.scales = self.scales.view(torch.float8_e4m3fn)
        super()._load_from_state_dict(state | parts, prefix, *rest)

    def extra_repr(self) -> str:
        return f"{self.shape[0]} x {self.shape[1]}"
