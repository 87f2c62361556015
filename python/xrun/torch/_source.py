"""The host tensors that packed weights were made from, and how a write to them is noticed."""

import torch
from torch import Tensor
from torch._C import _is_cow_tensor  # type: ignore[attr-defined]

from xrun._error import Error
from xrun.torch._nvfp4 import pack_into


def host_copy(part: Tensor) -> Tensor:
    with torch.inference_mode(False):  # or it could be written to only in that mode
        return part.to("cpu", copy=True, memory_format=torch.contiguous_format)


def _mark(part: Tensor) -> object | None:
    """Makes its memory copy-on-write, which PyTorch undoes at the first write. None if that cannot be done.

    A tensor's version would miss writes through `.data`, by a broadcast, and in inference mode. The result is new
    after each write, and is kept with the memory, so that one layer does not hide the write from another.
    """
    storage = part.untyped_storage()
    if not (_is_cow_tensor(part) and hasattr(storage, "xrun_mark")):
        try:
            torch._lazy_clone(part)  # which goes at once, so the next write takes the memory back and copies nothing
        except RuntimeError:  # the memory is not from PyTorch's own allocator
            return None
        storage.xrun_mark = object()  # type: ignore[attr-defined]
    return getattr(storage, "xrun_mark", None)


def can_stay(part: Tensor) -> bool:
    """Whether it can be a source as it is, and so go on sharing its memory as a dense weight would."""
    is_whole = part.is_cpu and part.is_contiguous() and part.nbytes == part.untyped_storage().nbytes()
    return is_whole and (part.is_shared() or _mark(part) is not None)


class Source:
    def __init__(self, codes: Tensor, scales: Tensor) -> None:
        self.codes, self.scales = codes, scales
        self._marks: list[object] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy is None, since the mark does not travel."""
        return type(None), ()

    def refresh(self, packed: Tensor) -> None:
        codes, scales, marks = self.codes, self.scales, self._marks
        if (
            marks
            and _is_cow_tensor(codes)
            and _is_cow_tensor(scales)
            and getattr(codes.untyped_storage(), "xrun_mark", None) is marks[0]
            and getattr(scales.untyped_storage(), "xrun_mark", None) is marks[1]
        ):
            return
        if packed.is_cuda and torch.cuda.is_current_stream_capturing():
            if codes.is_shared() or scales.is_shared():
                raise Error("argument", "NVFP4 weights in shared memory cannot be captured: use a copy of the layer")
            raise Error("argument", "the NVFP4 weights may have changed: call their repack() before the capture")
        self.pack(packed)

    def pack(self, packed: Tensor) -> None:
        parts, self._marks = (self.codes, self.scales), []
        for part in parts:
            if not can_stay(part):
                part.data = host_copy(part)
        marks = [_mark(part) for part in parts]
        # From copies, since taking a tensor's address counts as a write.
        pack_into(packed, *(part.to(packed.device, copy=True) for part in parts))
        # Shared memory takes no mark, and another process may write to it, so every call packs it.
        if None not in marks:
            for part in parts:
                torch._lazy_clone(part)  # in case the copy took its address too
            self._marks = marks
