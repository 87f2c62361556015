"""A question for torch.compile while it traces. Importing this loads the compiler."""

from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime

_ALIASED = (
    "one graph cannot both call an NVFP4 layer and use its codes or scales through another tensor, such as one of its "
    "state_dict(): use the layer's own weight.codes and weight.scales, or compile without fullgraph"
)

# A comptime function can return nothing to the traced code.
_answers: list[bool] = []


def _memory_of(node: torch.fx.Node) -> object:
    value = node.meta.get("example_value")
    return value.untyped_storage() if isinstance(value, Tensor) and value.layout == torch.strided else None


def _look(context: Any) -> None:
    nodes = [context.get_local(name).as_proxy().node for name in ("codes", "scales")]
    memories = {id(_memory_of(node)) for node in nodes}
    inputs = (node for kind in ("placeholder", "get_attr") for node in nodes[0].graph.find_nodes(op=kind, sort=False))
    used = [node for node in inputs if node.users and id(_memory_of(node)) in memories]
    # The compiler fails on inputs that share memory in a graph with ordered operators. A break ends the write first.
    if any(node not in nodes for node in used):
        context.graph_break(_ALIASED)
    _answers.append(bool(used))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _answer() -> bool:
    return _answers.pop()


def graph_uses(codes: Tensor, scales: Tensor) -> bool:
    """Whether the code that has been traced so far uses them."""
    comptime(_look)
    return bool(_answer())
