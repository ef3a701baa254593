"""int8 linear layers for the CPU.

Naive int8 quantization ruins small language models, because a few outlier input channels are 100
times larger than the rest. Channels are therefore smoothed against the weights and rotated by a
Hadamard matrix, and each input row is scaled separately. Per-row scales also make a row's output
independent of the other rows in its batch.
"""

import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

_MAX_BLOCK_SIZE = 64
_INT8_MAX = 127
_INT7_MAX = 63
_ZERO_POINT = 128
_MIN_CHANNEL_NORM_FRACTION = 0.05
_WEIGHT_EPSILON = 1e-12
_INPUT_EPSILON = 1e-20


def is_int8_available() -> bool:
    """Return whether the fbgemm kernel can run, which requires x86 with AVX2 or later."""
    engines = torch.backends.quantized.supported_engines
    return "fbgemm" in engines and torch.backends.cpu.get_cpu_capability().startswith("AVX")


@functools.cache
def _build_hadamard_matrix(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)


def _get_linear_kernel() -> Callable[..., Tensor]:
    operator = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
    kernel: Callable[..., Tensor] = operator.default
    return kernel


def _pack_weight(weight: Tensor, scales: Tensor) -> Any:
    zero_points = torch.zeros(len(scales), dtype=torch.long)
    with warnings.catch_warnings(action="ignore"):  # torch deprecates quantized tensors.
        quantized_weight = torch._make_per_channel_quantized_tensor(
            weight, scales.double(), zero_points, 0
        )
        return torch.ops.quantized.linear_prepack(quantized_weight, None)


@functools.cache
def _detect_input_quantization() -> tuple[float, int]:
    """Return the scale and the zero point for inputs in [-1, 1].

    Without VNNI, sums of 8-bit products saturate, so inputs are limited to 7 bits.
    """
    max_weight = torch.full((8, _MAX_BLOCK_SIZE), _INT8_MAX, dtype=torch.int8)
    packed_weight = _pack_weight(max_weight, torch.ones(8) / _INT8_MAX)
    kernel = _get_linear_kernel()
    outputs = kernel(torch.ones(1, _MAX_BLOCK_SIZE), 1 / _INT8_MAX, _ZERO_POINT, packed_weight)
    is_sum_accurate = abs(outputs[0, 0] - _MAX_BLOCK_SIZE) < 1
    if is_sum_accurate:
        return 1 / _INT8_MAX, _ZERO_POINT
    return 1 / _INT7_MAX, _ZERO_POINT // 2


def quantize_weight(weight: Tensor, calibration_inputs: Tensor) -> dict[str, Tensor]:
    """Quantize `weight` [outputs, inputs], given its `calibration_inputs` [rows, inputs].

    The result holds the int8 `weight`, its `scales` [outputs], and the smoothing factors [inputs]
    under the key `balance`.
    """
    weight = weight.float()
    # Row 0 is excluded because the first token's activations are extreme outliers.
    input_norms = calibration_inputs[1:].float().square().mean(0).sqrt()
    weight_norms = torch.linalg.vector_norm(weight, dim=0)
    smoothing_factors = (_clamp_norms(weight_norms) / _clamp_norms(input_norms)).sqrt()
    block_size = math.gcd(_MAX_BLOCK_SIZE, weight.shape[1])
    rotation = _build_hadamard_matrix(block_size)
    rotated_blocks = (weight / smoothing_factors).reshape(-1, block_size) @ rotation
    rotated_weight = rotated_blocks.view(weight.shape)
    scales = rotated_weight.abs().amax(1).clamp_min(_WEIGHT_EPSILON) / _INT8_MAX
    int8_weight = rotated_weight.div_(scales[:, None]).round_().to(torch.int8)
    return {"weight": int8_weight, "scales": scales, "balance": smoothing_factors}


def _clamp_norms(channel_norms: Tensor) -> Tensor:
    """Raise small `channel_norms`: a channel inactive in calibration may be active later."""
    min_norm = _MIN_CHANNEL_NORM_FRACTION * float(channel_norms.median()) + _WEIGHT_EPSILON
    return channel_norms.clamp_min(min_norm)


class Int8Linear:
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        """`tensors` holds the result of `quantize_weight`, and optionally a `bias`."""
        input_scale, input_zero_point = _detect_input_quantization()
        packed_weight = _pack_weight(tensors["weight"], tensors["scales"])
        self._kernel = _get_linear_kernel()
        self._kernel_arguments = (input_scale, input_zero_point, packed_weight)
        self._smoothing_factors = tensors["balance"].clone()
        self._bias = tensors["bias"].float().clone() if "bias" in tensors else None
        self._block_size = math.gcd(_MAX_BLOCK_SIZE, len(self._smoothing_factors))
        self._rotation = _build_hadamard_matrix(self._block_size)

    def __call__(self, inputs: Tensor) -> Tensor:
        smoothed_blocks = (inputs * self._smoothing_factors).view(-1, self._block_size)
        rotated_inputs = torch.mm(smoothed_blocks, self._rotation).view_as(inputs)
        row_scales = rotated_inputs.abs().amax(-1, keepdim=True).clamp_min_(_INPUT_EPSILON)
        outputs = self._kernel(rotated_inputs.div_(row_scales), *self._kernel_arguments)
        outputs.mul_(row_scales)
        return outputs if self._bias is None else outputs.add_(self._bias)


class CalibratingInt8Linear:
    """Calibrates on its first input, so that one forward pass quantizes an entire model."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, output_tensors: dict[str, Tensor] | None = None
    ) -> None:
        """`output_tensors`, if given, receives the quantized tensors on the first call."""
        self._weight_or_layer: Tensor | Int8Linear = weight
        self._bias = bias
        self._output_tensors = output_tensors

    def __call__(self, inputs: Tensor) -> Tensor:
        if isinstance(self._weight_or_layer, Tensor):
            tensors = quantize_weight(self._weight_or_layer, inputs)
            if self._bias is not None:
                tensors["bias"] = self._bias
            if self._output_tensors is not None:
                self._output_tensors.update(tensors)
            self._weight_or_layer = Int8Linear(tensors)
        return self._weight_or_layer(inputs)
