"""Turns linear maps with BatchNorm and activation into a differentiable operator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, ClassVar

import torch
from torch import Tensor

from pcssl.ops.backend import InputGradient, Rows, Upstream
from pcssl.ops.backends import backend_of
from pcssl.ops.library import define, under_bfloat16_autocast
from pcssl.ops.norm import Normalization, NormParameters

Layer = tuple[Tensor, NormParameters]

# Narrower inputs are coordinates, which bfloat16 would blur, and their products cost nothing.
_FEWEST_ROUNDED_CHANNELS = 32


def _rounds(weight: Tensor, bfloat16: bool) -> bool:
    return bfloat16 and weight.shape[1] >= _FEWEST_ROUNDED_CHANNELS


class Stage:
    """One linear map of a fused layer, with its BatchNorm, during one pass."""

    weight_gradient: Tensor

    def __init__(self, weight: Tensor, norm: NormParameters, bfloat16: bool) -> None:
        self.weight, self.backend = weight.contiguous(), backend_of(weight)
        self.norm = Normalization(self.backend, norm)
        self.bfloat16 = _rounds(weight, bfloat16)

    def dense(self, x: Rows, dtype: torch.dtype = torch.float32) -> Tensor:
        """y = x W^T, whose statistics the BatchNorm takes."""
        y = self.backend.empty(len(x.parts[0]), len(self.weight), dtype=dtype)
        sums = self.norm.new_sums() if self.norm.training else None
        self.backend.dense(x, self.weight, self.bfloat16, y, sums)
        if sums is not None:
            self.norm.observe(len(y), sums)
        return y

    def differentiate(self, upstream: Upstream, x: Rows, at_x: InputGradient) -> None:
        given = x, self.weight, upstream, self.bfloat16
        self.weight_gradient = self.backend.dense_gradient(*given, at_x)


class FusedLayer(ABC):
    """One forward or backward pass, composed from a back end's primitives.

    Without `keep` no backward pass follows, and forward may leave out what only that needs.
    """

    name: ClassVar[str]

    def __init__(self, inputs: Sequence[Tensor], stages: Sequence[Stage], keep: bool) -> None:
        self.inputs, self.stages = [tensor.contiguous() for tensor in inputs], stages
        self.backend, self.keep = stages[0].backend, keep

    @abstractmethod
    def forward(self) -> tuple[Tensor, list[Tensor]]:
        """The output, and what backward needs beside the inputs."""

    @abstractmethod
    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> list[Tensor]:
        """The gradients of the floating-point inputs, if needed. Each stage keeps its own."""

    @staticmethod
    @abstractmethod
    def fake(
        inputs: Sequence[Tensor], weights: Sequence[Tensor], training: bool, bfloat16: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """Empty tensors like those of forward. `bfloat16` is the last stage's."""


def check_layer(in_features: int, weight: Tensor, norm: NormParameters) -> None:
    if weight.ndim != 2 or weight.shape[1] != in_features:
        raise ValueError(
            f"weight must have shape (C, {in_features}) for this input, not {tuple(weight.shape)}"
        )
    if norm.gamma.shape != weight.shape[:1] or norm.beta.shape != weight.shape[:1]:
        raise ValueError(f"gamma and beta must have shape ({len(weight)},), one value per channel")
    if norm.slope < 0:
        raise ValueError(f"slope must not be negative, or the largest value may lose: {norm.slope}")


def _stages(
    parameters: list[Tensor],
    frozen: list[Tensor],
    eps: list[float],
    slope: list[float],
    bfloat16: bool,
) -> list[Stage]:
    stages = zip(parameters[::3], parameters[1::3], parameters[2::3], strict=True)
    return [
        Stage(
            weight,
            NormParameters(gamma, beta, frozen[i] if frozen else None, eps[i], slope[i]),
            bfloat16,
        )
        for i, (weight, gamma, beta) in enumerate(stages)
    ]


def register(layer: type[FusedLayer]) -> Callable[..., tuple[Tensor, ...]]:
    """Define torch.ops.pcssl.<name> and <name>_backward.

    Their `parameters` are each stage's weight, gamma and beta, and `frozen` is empty in training.
    The function returned takes the inputs, then each stage's (weight, NormParameters), and gives
    the output, then each stage's statistics.
    """

    def forward(
        inputs: list[Tensor],
        parameters: list[Tensor],
        frozen: list[Tensor],
        eps: list[float],
        slope: list[float],
        bfloat16: bool,
        keep: bool,
    ) -> tuple[Tensor, list[Tensor]]:
        stages = _stages(parameters, frozen, eps, slope, bfloat16)
        out, saved = layer(inputs, stages, keep).forward()
        return out, [stage.norm.statistics for stage in stages] + saved * keep

    def fake_forward(
        inputs: list[Tensor], parameters: list[Tensor], frozen: list[Tensor], *options: Any
    ) -> tuple[Tensor, list[Tensor]]:
        *_, bfloat16, keep = options
        rounds = _rounds(parameters[-3], bfloat16)
        out, saved = layer.fake(inputs, parameters[::3], not frozen, rounds)
        return out, [
            w.new_empty(3, w.shape[0], dtype=torch.float64) for w in parameters[::3]
        ] + saved * keep

    def backward(
        inputs: list[Tensor],
        parameters: list[Tensor],
        frozen: list[Tensor],
        eps: list[float],
        slope: list[float],
        bfloat16: bool,
        saved: list[Tensor],
        gradient: Tensor,
        needs_input: bool,
    ) -> tuple[list[Tensor], list[Tensor]]:
        stages = _stages(parameters, frozen, eps, slope, bfloat16)
        for stage, statistics in zip(stages, saved, strict=False):
            stage.norm.statistics = statistics
        run = layer(inputs, stages, keep=True)
        at_inputs = run.backward(gradient.contiguous(), saved[len(stages) :], needs_input)
        at_stages = [
            (s.weight_gradient, s.norm.gamma_gradient, s.norm.beta_gradient) for s in stages
        ]
        return at_inputs, [tensor.contiguous() for stage in at_stages for tensor in stage]

    def fake_backward(
        inputs: list[Tensor], parameters: list[Tensor], *rest: Any
    ) -> tuple[Any, ...]:
        needed = [x.new_empty(x.shape) for x in inputs if rest[-1] and x.is_floating_point()]
        return needed, [parameter.new_empty(parameter.shape) for parameter in parameters]

    backward_operator = define(f"{layer.name}_backward", backward, fake_backward)

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        lists = *inputs[:3], output[1]
        ctx.lengths, ctx.options = [len(tensors) for tensors in lists], inputs[3:-1]
        ctx.save_for_backward(*(tensor for tensors in lists for tensor in tensors))
        ctx.mark_non_differentiable(*output[1])
        ctx.set_materialize_grads(False)

    def differentiate(ctx: Any, gradient: Tensor | None, _: Any) -> tuple[Any, ...]:
        tensors = iter(ctx.saved_tensors)
        inputs, parameters, frozen, saved = (list(islice(tensors, n)) for n in ctx.lengths)
        at_inputs, at_parameters = [], [None] * len(parameters)
        if gradient is not None:
            at_inputs, at_parameters = backward_operator(
                inputs,
                parameters,
                frozen,
                *ctx.options,
                saved,
                gradient,
                any(ctx.needs_input_grad[0]),
            )
        padded = [*at_inputs, *[None] * (len(inputs) - len(at_inputs))]
        return padded, at_parameters, [None] * len(frozen), None, None, None, None

    operator = define(
        layer.name, forward, fake_forward, backward=differentiate, setup_context=setup_context
    )

    def call(inputs: Sequence[Tensor], *stages: Layer) -> tuple[Tensor, ...]:
        bfloat16 = under_bfloat16_autocast(inputs[0])
        parameters = [t.float() for weight, norm in stages for t in (weight, norm.gamma, norm.beta)]
        frozen = [norm.frozen.detach() for _, norm in stages if norm.frozen is not None]
        if len(frozen) not in (0, len(stages)):
            raise ValueError("the layers of one call must be frozen alike")
        eps, slope = [n.eps for _, n in stages], [float(n.slope) for _, n in stages]
        keep = torch.is_grad_enabled() and any(t.requires_grad for t in (*inputs, *parameters))
        out, saved = operator(list(inputs), parameters, frozen, eps, slope, bfloat16, keep)
        return out, *saved[: len(stages)]

    return call
