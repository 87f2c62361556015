"""Linear layers whose weights are split among the ranks of a communicator."""

import os
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from xrun._error import Error
from xrun.torch._checkpoint import load_layer
from xrun.torch._comm import DEFAULT_EPS, Comm, is_f32, product_dtype
from xrun.torch._nvfp4 import Nvfp4, check_loaded_shape
from xrun.torch._packed import PackedNvfp4

Layer = TypeVar("Layer", bound="ParallelLinear")


def _frozen(tensor: Tensor) -> torch.nn.Parameter:
    return torch.nn.Parameter(tensor.detach().contiguous(), requires_grad=False)


def _shard(whole: Tensor, comm: Comm, dim: int) -> Tensor:
    """A copy, so that the whole can be freed."""
    if whole.shape[dim] % comm.size != 0:
        raise Error("argument", f"cannot split dimension {dim} of {list(whole.shape)} among {comm.size} ranks")
    return whole.detach().chunk(comm.size, dim)[comm.rank].clone(memory_format=torch.contiguous_format)


class ParallelLinear(torch.nn.Module):
    """`in_features` and `out_features` are those of the whole layer, and `weight` is this rank's part.

    `shard` is empty, and its shape [rank, size, 0] tells a state dict's reader which part that is. Values would
    not do: torch.distributed.checkpoint keeps one rank's tensor for each key, and compares only shapes.
    """

    split_dim: ClassVar[int]
    weight: torch.nn.Parameter | Nvfp4
    bias: torch.nn.Parameter | None
    shard: Tensor

    def __init__(self, weight: Tensor | Nvfp4, comm: Comm, bias: Tensor | None = None) -> None:
        super().__init__()
        shape = list(weight.shape)
        if len(shape) != 2:
            raise Error("argument", f"the weights must be [N, K], not {shape}")
        if bias is not None and list(bias.shape) != shape[:1]:
            raise Error("argument", f"weights of {shape} need a bias of {shape[:1]}, not {list(bias.shape)}")
        self.comm = comm
        self.weight = PackedNvfp4(weight) if isinstance(weight, Nvfp4) else _frozen(weight)
        self.register_parameter("bias", None if bias is None else _frozen(bias))
        self.register_buffer("shard", torch.empty(comm.rank, comm.size, 0, dtype=torch.uint8, device=weight.device))
        shape[self.split_dim] *= comm.size
        self.out_features, self.in_features = shape

    @classmethod
    def _with_whole_bias(
        cls: type[Layer], weight: Tensor | Nvfp4, comm: Comm, bias: Tensor | None, options: dict[str, Any]
    ) -> Layer:
        if bias is not None:
            bias = _shard(bias, comm, 0) if cls.split_dim == 0 else bias.detach().clone()
        return cls(weight, comm, bias, **options)

    @classmethod
    def from_linear(
        cls: type[Layer], linear: torch.nn.Linear, comm: Comm, quantize: str | None = None, **options: Any
    ) -> Layer:
        """Copies this rank's part of a layer that every rank has whole, on that layer's device."""
        if quantize is None:
            return cls._with_whole_bias(_shard(linear.weight, comm, cls.split_dim), comm, linear.bias, options)
        if quantize != "nvfp4":
            raise Error("argument", f'quantize must be "nvfp4" or None, not {quantize!r}')
        # As a whole, so that the values do not depend on the number of ranks.
        return cls.from_nvfp4(Nvfp4.quantize(linear.weight.detach()), comm, linear.bias, **options)

    @classmethod
    def from_nvfp4(cls: type[Layer], weight: Nvfp4, comm: Comm, bias: Tensor | None = None, **options: Any) -> Layer:
        """Copies this rank's part of the whole layer's weights and bias."""
        return cls._with_whole_bias(weight.shard(comm.rank, comm.size, cls.split_dim), comm, bias, options)

    @classmethod
    def from_checkpoint(
        cls: type[Layer], path: str | os.PathLike[str], prefix: str, comm: Comm, **options: Any
    ) -> Layer:
        """Reads this rank's part of an NVFP4 layer onto the communicator's device.

        `path` is a safetensors file, an index or a model's folder, and `prefix` is the layer's name there.
        """
        weight, bias = load_layer(path, prefix, comm.rank, comm.size, cls.split_dim)
        return cls._with_whole_bias(weight.to(comm.device), comm, bias, options).to(comm.device)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Every check comes first, so that a refusal leaves the layer as it was."""
        unnamed = torch.empty_like(self.shard, device="cpu") if self.shard.is_meta else self.shard
        shard = state.get(f"{prefix}shard", unnamed)
        if shard.shape != self.shard.shape:
            saved, wanted = (" of ".join(map(str, each.shape[:2])) for each in (shard, self.shard))
            raise Error("argument", f"{prefix}shard says that this state is of rank {saved}, not of rank {wanted}")
        for name, own in self.named_parameters(recurse=False):
            if isinstance(state.get(prefix + name), Tensor):
                check_loaded_shape(prefix + name, state[prefix + name], own)
        if isinstance(self.weight, Nvfp4):
            self.weight.parts_in(state, f"{prefix}weight.")
        super()._load_from_state_dict(state | {f"{prefix}shard": shard}, prefix, *rest)

    def _weight(self) -> Any:
        """A module's attributes are many times slower than its dicts."""
        return self._modules["weight"] if "weight" in self._modules else self._parameters["weight"]

    def _bias_for(self, x: Tensor, residual: Tensor | None = None) -> Tensor | None:
        """NVFP4 weights serve either 16-bit dtype, whichever their bias was stored in."""
        bias = self._parameters["bias"]
        if bias is None or bias.dtype == x.dtype:
            return bias
        return bias.float() if is_f32(residual) else bias.to(product_dtype(x))

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}, "
            f"rank={self.comm.rank}, size={self.comm.size}"
        )


class RowParallelLinear(ParallelLinear):
    """Each rank has a part of the input features, and all get the whole output, by the fused GEMM + all-reduce.

    The constructor takes this rank's weights [N, K / size], and the whole bias.
    """

    split_dim = 1

    def forward(
        self, x: Tensor, *, residual: Tensor | None = None, norm_weight: Any = None, eps: float = DEFAULT_EPS
    ) -> Any:
        """`x` has this rank's features, or all. The keywords are gemm_allreduce's."""
        comm = self.comm
        if comm.size > 1 and x.shape[-1] == self.in_features:
            x = x.chunk(comm.size, -1)[comm.rank]
        bias = self._bias_for(x, residual)
        return comm.gemm_allreduce(x, self._weight(), bias=bias, residual=residual, norm_weight=norm_weight, eps=eps)


class ColumnParallelLinear(ParallelLinear):
    """Each rank takes the whole input, and gives its part of the output features, or with `gather_output` all.

    The constructor takes this rank's weights [N / size, K], and its part of the bias.
    """

    split_dim = 0

    def __init__(
        self, weight: Tensor | Nvfp4, comm: Comm, bias: Tensor | None = None, gather_output: bool = False
    ) -> None:
        super().__init__(weight, comm, bias)
        self.gather_output = gather_output

    def forward(self, x: Tensor) -> Tensor:
        part = self.comm.linear(x, self._weight(), self._bias_for(x))
        if not self.gather_output:
            return part
        return self.comm.all_gather(part.unsqueeze(0)).movedim(0, -2).flatten(-2)
