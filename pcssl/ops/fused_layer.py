"""Turns a linear map with BatchNorm and activation into a differentiable operator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from pcssl.ops.backends import backend_of
from pcssl.ops.library import define
from pcssl.ops.norm import Normalization, NormParameters

# Narrower inputs are coordinates, which bfloat16 would blur, and their products cost nothing.
_FEWEST_ROUNDED_CHANNELS = 32


class FusedLayer(ABC):
    """One forward or backward pass, composed from a back end's primitives."""

    name: ClassVar[str]

    def __init__(
        self, inputs: Sequence[Tensor], weight: Tensor, norm: NormParameters, bfloat16: bool
    ) -> None:
        self.inputs = [tensor.contiguous() for tensor in inputs]
        self.weight = weight.contiguous()
        self.backend = backend_of(weight)
        self.normalization = Normalization(self.backend, norm)
        self.bfloat16 = bfloat16 and weight.shape[1] >= _FEWEST_ROUNDED_CHANNELS

    @abstractmethod
    def forward(self) -> tuple[Tensor, list[Tensor]]:
        """The output, and what backward needs beside the inputs."""

    @abstractmethod
    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> tuple[list[Tensor], Tensor]:
        """The gradients of the floating-point inputs, if needed, and of the weight."""

    @staticmethod
    @abstractmethod
    def fake(
        inputs: Sequence[Tensor], weight: Tensor, training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """Empty tensors like those of forward."""

    def matmul(self, a: Tensor, b: Tensor, out: Tensor, add: bool = False) -> Tensor:
        """a @ b into `out`, over all leading axes of a."""
        self.backend.matmul(
            a.flatten(0, -2), b, out.flatten(0, -2), add=add, bfloat16=self.bfloat16
        )
        return out

    def add_weight_gradient(self, x: Tensor, y_gradient: Tensor, out: Tensor, first: bool) -> None:
        """Accumulate the transposed gradient of w in y = x w^T, a piece at a time."""
        self.matmul(x.flatten(0, -2).T, y_gradient.flatten(0, -2), out, add=not first)


def check_layer(in_features: int, weight: Tensor, norm: NormParameters) -> None:
    if weight.ndim != 2 or weight.shape[1] != in_features:
        raise ValueError(
            f"weight must have shape (C, {in_features}) for this input, not {tuple(weight.shape)}"
        )
    if norm.gamma.shape != weight.shape[:1] or norm.beta.shape != weight.shape[:1]:
        raise ValueError(f"gamma and beta must have shape ({len(weight)},), one value per channel")
    if norm.slope < 0:
        raise ValueError(f"slope must not be negative, or the largest value may lose: {norm.slope}")


def register(
    layer: type[FusedLayer],
) -> Callable[[Sequence[Tensor], Tensor, NormParameters], tuple[Tensor, Tensor]]:
    """Define torch.ops.pcssl.<name> and <name>_backward, and return a function that calls them."""

    def forward(
        inputs: list[Tensor],
        weight: Tensor,
        gamma: Tensor,
        beta: Tensor,
        frozen: Tensor | None,
        eps: float,
        slope: float,
        bfloat16: bool,
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        run = layer(inputs, weight, NormParameters(gamma, beta, frozen, eps, slope), bfloat16)
        out, saved = run.forward()
        return out, run.normalization.statistics, saved

    def fake_forward(
        inputs: list[Tensor], weight: Tensor, gamma: Tensor, beta: Tensor, frozen: Any, *_: Any
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        out, saved = layer.fake(inputs, weight, frozen is None)
        return out, weight.new_empty(3, weight.shape[0], dtype=torch.float64), saved

    def backward(
        inputs: list[Tensor],
        weight: Tensor,
        gamma: Tensor,
        beta: Tensor,
        frozen: Tensor | None,
        eps: float,
        slope: float,
        bfloat16: bool,
        statistics: Tensor,
        saved: list[Tensor],
        gradient: Tensor,
        needs_input: bool,
    ) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
        run = layer(inputs, weight, NormParameters(gamma, beta, frozen, eps, slope), bfloat16)
        norm = run.normalization
        norm.statistics = statistics
        input_gradients, weight_gradient = run.backward(gradient.contiguous(), saved, needs_input)
        return (
            input_gradients,
            weight_gradient.contiguous(),
            norm.gamma_gradient,
            norm.beta_gradient,
        )

    def fake_backward(inputs: list[Tensor], *rest: Any) -> tuple[Any, ...]:
        needed = [x.new_empty(x.shape) for x in inputs if rest[-1] and x.is_floating_point()]
        return needed, *(parameter.new_empty(parameter.shape) for parameter in rest[:3])

    backward_operator = define(f"{layer.name}_backward", backward, fake_backward)

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        tensors, (_, statistics, saved) = inputs[0], output
        ctx.count, ctx.options = len(tensors), inputs[5:]
        ctx.save_for_backward(*inputs[1:5], statistics, *tensors, *saved)
        ctx.mark_non_differentiable(statistics, *saved)
        ctx.set_materialize_grads(False)

    def differentiate(ctx: Any, gradient: Tensor, *_: Any) -> tuple[Any, ...]:
        tensors = ctx.saved_tensors
        inputs, saved = list(tensors[5 : 5 + ctx.count]), list(tensors[5 + ctx.count :])
        needs_input = any(ctx.needs_input_grad[0])
        input_gradients, *parameter_gradients = backward_operator(
            inputs, *tensors[:4], *ctx.options, tensors[4], saved, gradient, needs_input
        )
        padded = [*input_gradients, *[None] * (ctx.count - len(input_gradients))]
        return padded, *parameter_gradients, None, None, None, None

    operator = define(
        layer.name, forward, fake_forward, backward=differentiate, setup_context=setup_context
    )

    def call(
        inputs: Sequence[Tensor], weight: Tensor, norm: NormParameters
    ) -> tuple[Tensor, Tensor]:
        device_type = weight.device.type
        bfloat16 = (
            torch.is_autocast_enabled(device_type)
            and torch.get_autocast_dtype(device_type) == torch.bfloat16
        )
        parameters = weight.float(), norm.gamma.float(), norm.beta.float()
        out, statistics, _ = operator(list(inputs), *parameters, *norm[2:], bfloat16)
        return out, statistics

    return call
