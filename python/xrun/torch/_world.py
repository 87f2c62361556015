"""A process group's communicator for one device: its calls into libxrun, on contiguous tensors."""

import ctypes
from collections.abc import Callable
from ctypes import byref, pointer
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xrun import _library
from xrun._error import Error
from xrun._library import REDUCTIONS, Handle, lib
from xrun.torch._context import DTYPES, Context, dtype_code, no_address, short_name
from xrun.torch._site import call_site

# What the GEMM kernels take.
N_MULTIPLE = 8
K_MULTIPLE = 16

# A method here, an operator and a method of Comm: the search for the user's line can start above them.
_OWN_FRAMES = 3


class Epilogue(NamedTuple):
    residual: Tensor | None
    norm_weight: Tensor | None
    norm_out: Tensor | None
    eps: float


class World(Context):
    """Each is a job of its own to libxrun, so it depends on no rank outside its process group."""

    def __init__(self, device: torch.device, numbering: str, **settings: Any) -> None:
        self.has_failed = False
        self._numbering = numbering
        self._plans: dict[tuple[torch.dtype, torch.dtype], Handle] = {}
        self._empty_gemms: dict[tuple[bool, bool, bool], tuple[Any, Any, Any]] = {}
        self._workspace_bytes = 0
        self._handle = Handle()
        super().__init__(device, **settings)
        self._wire_structs()
        try:
            self._unread = torch.empty(N_MULTIPLE, K_MULTIPLE, dtype=torch.bfloat16, device=device)
            self.call_with(lib.xrun_world, (self.pointer, byref(self._handle)), call_site(0))
            # The first GEMM may come inside a CUDA graph's capture, which would be too late for this.
            if device.type == "cuda":
                self.workspace_bytes()
        except BaseException:
            self.destroy()
            raise

    def _wire_structs(self) -> None:
        """Calls only fill in the fields, as making a struct costs more than the whole call into C."""
        self._source, self._result = self.blank_tensor(), self.blank_tensor()
        self._options = _library.xrun_collective_options()
        self._collective_arguments = (
            self.pointer,
            self._handle,
            *map(byref, (self._source, self._result, self._options)),
        )

        self._weights, self._scales, self._alpha = (self.blank_tensor() for _ in range(3))
        self._a = _library.xrun_matrix(values=pointer(self._source))
        values = pointer(self._weights)
        self._dense = self._wire_gemm(_library.xrun_matrix(values=values))
        self._nvfp4 = self._wire_gemm(
            _library.xrun_matrix(values=values, scales=pointer(self._scales), global_scale=1), self._alpha
        )
        self._packed = self._wire_gemm(
            _library.xrun_matrix(values=values, layout=_library.LAYOUT_PACKED, global_scale=1), self._alpha
        )
        self._bias = pointer(self.blank_tensor())

        self._residual, self._norm_weight, self._norm_out = (self.blank_tensor() for _ in range(3))
        residual = {"residual": pointer(self._residual)}
        norm = {"norm_weight": pointer(self._norm_weight), "norm_out": pointer(self._norm_out)}
        self._residual_only = pointer(_library.xrun_epilogue(**residual))
        self._norm_only = pointer(_library.xrun_epilogue(**norm))
        self._residual_and_norm = pointer(_library.xrun_epilogue(**residual, **norm))
        self._norm_arguments = self.pointer, *map(byref, (self._result, self._source, self._norm_weight))

    def _wire_gemm(
        self, b: _library.xrun_matrix, alpha: _library.xrun_tensor | None = None
    ) -> tuple[_library.xrun_matrix, _library.xrun_gemm_options, tuple[Any, ...]]:
        options = _library.xrun_gemm_options(alpha_tensor=None if alpha is None else pointer(alpha))
        return b, options, tuple(map(byref, (self._a, b, self._result, options)))

    def _failure(self) -> BaseException:
        failure = super()._failure()
        if not isinstance(failure, Error) or failure.kind not in ("argument", "unsupported", "memory"):
            self.has_failed = True
        if isinstance(failure, Error) and failure.ranks:
            failure.message += self._numbering
        return failure

    def _describe_epilogue(self, epilogue: Epilogue) -> "ctypes._Pointer[_library.xrun_epilogue]":
        residual, norm_weight, norm_out, eps = epilogue
        if residual is not None:
            self.describe(self._residual, residual)
        if norm_weight is None or norm_out is None:
            return self._residual_only
        self.describe(self._norm_weight, norm_weight)
        self.describe(self._norm_out, norm_out)
        described = self._norm_only if residual is None else self._residual_and_norm
        described.contents.norm_eps = eps
        return described

    def collective(
        self,
        function: Callable[..., int],
        source: Tensor,
        result: Tensor,
        op: str = "sum",
        batch_invariant: bool = False,
        epilogue: Epilogue | None = None,
    ) -> None:
        """The result has the source's dtype and device."""
        if op not in REDUCTIONS:
            raise Error("argument", f"op must be one of {', '.join(map(repr, REDUCTIONS))}, not {op!r}")
        with self.lock:
            sent, received, options = self._source, self._result, self._options
            sent.offset, received.offset = source.data_ptr() or no_address(source), result.data_ptr()
            sent.count, received.count = source.numel(), result.numel()
            sent.dtype = received.dtype = DTYPES.get(source.dtype) or dtype_code(source.dtype)
            options.op = REDUCTIONS[op]
            options.stream = self.stream()
            options.batch_invariant = batch_invariant
            options.epilogue = epilogue and self._describe_epilogue(epilogue)
            self.call_with(function, self._collective_arguments, call_site(_OWN_FRAMES))

    def move_as_bytes(self, function: Callable[..., int], source: Tensor, result: Tensor) -> None:
        """For a dtype that libxrun lacks, such as bool or complex."""
        as_bytes = [each.resolve_conj().unsqueeze(-1).view(torch.uint8) for each in (source, result)]
        with self.lock:
            try:
                self._options.bytes_of = short_name(source.dtype)
                self.collective(function, as_bytes[0], as_bytes[1])
            finally:
                self._options.bytes_of = None

    def workspace_bytes(self) -> int:
        """Collective the first time."""
        if not self._workspace_bytes:
            workspace, info = Handle(), _library.xrun_workspace_info()
            with self.lock:
                self.meet(lib.xrun_workspace_default, byref(workspace))
                self.call(lib.xrun_workspace_get_info, workspace, byref(info))
            self._workspace_bytes = info.bytes
        return self._workspace_bytes

    def _plan(self, a: torch.dtype, b: torch.dtype) -> Handle:
        weight = _library.NVFP4 if b == torch.uint8 else dtype_code(b)
        types, plan = _library.xrun_gemm_types(input=dtype_code(a), weight=weight, output=dtype_code(a)), Handle()
        self.meet(lib.xrun_gemm_create, byref(types), byref(plan))
        self._plans[a, b] = plan
        return plan

    def gemm(
        self,
        function: Callable[..., int],
        a: Tensor,
        weights: Tensor,
        scales: Tensor | None,
        global_scale: Tensor | None,
        result: Tensor,
        bias: Tensor | None = None,
        epilogue: Epilogue | None = None,
    ) -> None:
        with self.lock:
            plan = self._plans.get((a.dtype, weights.dtype)) or self._plan(a.dtype, weights.dtype)
            self.describe(self._source, a)
            self.describe(self._weights, weights)
            self.describe(self._result, result)
            b, options, operands = self._dense
            if global_scale is not None:
                b, options, operands = self._packed if scales is None else self._nvfp4
                self.describe(self._alpha, global_scale)
            if scales is not None:
                self.describe(self._scales, scales)
            if bias is not None:
                self.describe(self._bias.contents, bias)
            options.bias = None if bias is None else self._bias
            b.rows = result.shape[-1]
            b.columns = self._a.columns = k = a.shape[-1]
            self._a.rows = self._source.count // k if k else 0
            options.stream = self.stream()
            options.epilogue = epilogue and self._describe_epilogue(epilogue)
            self.call_with(function, (self.pointer, plan, *operands), call_site(_OWN_FRAMES))

    def compare_epilogue(
        self, bias: Tensor | None, residual: Tensor | None, norm_weight: Tensor | None, eps: float
    ) -> None:
        """For terms that no call of libxrun will be given. A GEMM of no rows compares them, and runs nothing."""
        if self._config.no_check:
            return
        with self.lock:
            key = bias is not None, residual is not None, norm_weight is not None
            if key not in self._empty_gemms:
                self._empty_gemms[key] = self._describe_empty_gemm(*key)
            epilogue, options, arguments = self._empty_gemms[key]
            epilogue.norm_eps = eps
            options.stream = self.stream()
            self.call_with(lib.xrun_gemm_run, arguments, call_site(_OWN_FRAMES))

    def _describe_empty_gemm(self, has_bias: bool, has_residual: bool, has_norm: bool) -> tuple[Any, Any, Any]:
        n, k = self._unread.shape

        def unread(count: int, row: int = 0) -> Any:
            """An empty tensor of PyTorch's has no address, and so would count as left out."""
            described = self.tensor(self._unread[row:])
            described.contents.count = count
            return described

        # At the result's address, a residual would show as "in place".
        epilogue = _library.xrun_epilogue(residual=unread(0, row=1) if has_residual else None)
        if has_norm:
            epilogue.norm_weight, epilogue.norm_out = unread(n), unread(0)
        options = _library.xrun_gemm_options(epilogue=pointer(epilogue), bias=unread(n) if has_bias else None)
        a, b = (_library.xrun_matrix(rows=rows, columns=k, values=unread(rows * k)) for rows in (0, n))
        dtypes = self._unread.dtype, self._unread.dtype
        plan = self._plans.get(dtypes) or self._plan(*dtypes)
        return epilogue, options, (self.pointer, plan, byref(a), byref(b), unread(0), byref(options))

    def rmsnorm(self, source: Tensor, weight: Tensor, eps: float, result: Tensor) -> None:
        with self.lock:
            self.describe(self._result, result)
            self.describe(self._source, source)
            self.describe(self._norm_weight, weight)
            self.call_with(lib.xrun_rmsnorm, (*self._norm_arguments, eps, self.stream()))

    def meet(self, function: Callable[..., int], *arguments: Any) -> None:
        """For a call on the communicator that takes no tensor."""
        with self.lock:
            self.call_with(function, (self.pointer, self._handle, *arguments), call_site(0))

    def synchronize(self) -> None:
        with self.lock:
            self.stream()  # which may hold a graph's replay, and be new to libxrun
            self.call_with(lib.xrun_sync, (self.pointer,), call_site(0))

    def last_path(self) -> str:
        with self.lock, self.keeping_current_device():
            return str(lib.xrun_last_path(self.pointer).decode())
