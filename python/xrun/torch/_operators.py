"""Makes functions into PyTorch operators, and tells when a call can do without the dispatcher."""

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch._library.effects import EffectType
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from xrun._error import Error

P = ParamSpec("P")
R = TypeVar("R")

_NO_GRADIENTS = (
    "xrun is for inference, and this tensor requires a gradient: "
    "call it under torch.no_grad() or torch.inference_mode(), or detach the tensor"
)


class Operator(Generic[P, R]):
    """`direct` is the function itself, and `dispatched` is torch.ops.xrun.NAME."""

    def __init__(self, function: Callable[P, R], fake: Callable[..., R], ordered: bool) -> None:
        name = function.__name__
        definition = torch.library.custom_op(f"xrun::{name}", function, mutates_args=())
        definition.register_fake(fake)
        # Otherwise a compiler may drop a collective whose result this rank does not use, or reorder two.
        if ordered:
            definition.register_effect(EffectType.ORDERED)
        self.direct = function
        self.dispatched: Callable[P, R] = getattr(torch.ops.xrun, name).default

    def given(self, *tensors: Tensor | None) -> Callable[P, R]:
        return self.direct if runs_directly(*tensors) else self.dispatched


def operator(fake: Callable[..., Any], ordered: bool = True) -> Callable[[Callable[P, R]], Operator[P, R]]:
    return lambda function: Operator(function, fake, ordered)


def runs_directly(*tensors: Tensor | None) -> bool:
    """Refuses tensors that need gradients. True if nothing is tracing, and the tensors' memory is their values.

    The dispatcher would cost more than the rest of an eager call.
    """
    is_plain = not (is_dynamo_compiling() or _len_torch_dispatch_stack() or _is_tracing())
    for tensor in tensors:
        if tensor is None:
            continue
        if type(tensor) is not Tensor:
            if not isinstance(tensor, Tensor):
                raise Error("argument", f"expected a tensor, not {type(tensor).__name__}")
            is_plain = is_plain and type(tensor) is torch.nn.Parameter
        if is_plain and tensor.is_neg():  # such as z.conj().imag, whose sign the dispatcher applies
            is_plain = False
        if (tensor.requires_grad and torch.is_grad_enabled()) or (
            forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
        ):
            if is_dynamo_compiling():
                torch._dynamo.graph_break(msg=_NO_GRADIENTS)  # with fullgraph=True, the exception's text is lost
            raise Error("argument", _NO_GRADIENTS)
    return is_plain
