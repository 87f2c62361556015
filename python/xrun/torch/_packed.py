"""NVFP4 weights in the order that the GEMM kernels like best."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from xrun._error import Error
from xrun._library import lib
from xrun.torch._nvfp4 import Nvfp4, pack
from xrun.torch._source import Source, can_stay, host_copy
from xrun.torch._world import N_MULTIPLE


def _may_be_written(codes: Tensor, scales: Tensor) -> bool:
    """Compiled code puts off its writes until it ends, so only an operator that takes the tensors sees them.

    Other graphs must not take them: inductor makes no CUDA graph of one that uses host tensors.
    """
    from xrun.torch._traced import graph_uses

    return graph_uses(codes, scales)


class PackedNvfp4(Nvfp4):
    """A copy of an Nvfp4 that is faster in GEMMs.

    The packed order depends on the GPU and the release, so `codes` and `scales` remain what is saved and loaded.
    They are kept in host memory, where they cost the GPU nothing, and the first call after a write packs them again.
    """

    packed: Tensor

    def __init__(self, weight: Nvfp4) -> None:
        n, k = weight.shape
        if n % N_MULTIPLE != 0:
            raise Error("argument", f"this rank has NVFP4 weights of {[n, k]}: N must be a multiple of {N_MULTIPLE}")
        super().__init__(weight.codes, weight.scales, weight.global_scale)
        self.global_scale = weight.global_scale  # whose device is the weights', even if their codes are on the host
        self._copy_parts()
        self._source: Source | None = None
        self.register_buffer("packed", self.global_scale.new_empty(0), persistent=False)
        self.repack()

    def _copy_parts(self) -> None:
        """All or none, or a write to the originals would leave a mix of old and new weights."""
        with torch.inference_mode(False):
            self.global_scale = self.global_scale.detach().clone()
        if not (self.codes.is_meta or self.scales.is_meta):
            self.codes, self.scales = host_copy(self.codes), host_copy(self.scales)

    def repack(self) -> None:
        """Into the same memory while the device stays the same, since a CUDA graph may have its address."""
        source = self._source
        if self.packed.device != self.device or source is None:
            self.packed = self.global_scale.new_empty(lib.xrun_gemm_packed_bytes(*self.shape), dtype=torch.uint8)
        if self.packed.is_meta:
            self._source = None
            return
        if source is None or source.codes is not self.codes or source.scales is not self.scales:
            parts = self.codes, self.scales
            self.codes, self.scales = (part if can_stay(part) else host_copy(part) for part in parts)
            source = self._source = Source(self.codes, self.scales)
        # For the operators, since compiled code runs nothing else.
        self.packed.source = source  # type: ignore[attr-defined]
        source.pack(self.packed)

    def operands(self) -> tuple[Tensor, Tensor | None, Tensor]:
        buffers: dict[str, Tensor] = self._buffers  # type: ignore[assignment]
        codes, scales, global_scale, source = buffers["codes"], buffers["scales"], buffers["global_scale"], self._source
        is_own = source is not None and codes is source.codes and scales is source.scales
        if is_own and not scales.requires_grad and not (is_dynamo_compiling() and _may_be_written(codes, scales)):
            return buffers["packed"], None, global_scale
        # As in torch.func.functional_call. Packed all the same, since other ranks' are, and kernels must agree.
        codes, scales = codes.to(global_scale.device), scales.to(global_scale.device)
        return pack.given(codes, scales)(codes, scales, *self.shape), None, global_scale

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "PackedNvfp4":
        if fn(self.packed.new_empty(0)).device != self.device:
            super()._apply(fn, recurse)
            self._copy_parts()
            self.repack()
        elif (probe := fn(torch.empty(1, dtype=torch.uint8, device="cpu"))).is_cpu and probe.is_shared():
            for part in (self.codes, self.scales, self.global_scale):
                part.share_memory_()
        return self

    def _load_from_state_dict(self, *arguments: Any) -> None:
        before = self.global_scale
        super()._load_from_state_dict(*arguments)
        # A global scale that was not assigned stays, since a CUDA graph may have its address.
        if self.global_scale is not before and not (can_stay(self.codes) and can_stay(self.scales)):
            self._copy_parts()
        self.repack()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.repack()
