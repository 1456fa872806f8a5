"""Names for the types in signatures."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

#: A NumPy array, a PyTorch tensor, or anything with DLPack.
Array: TypeAlias = Any
#: An array, a QuantizedTensor or a PackedWeights, or a list with a matrix for each expert.
Weights: TypeAlias = Array | Sequence[Array]
#: "cpu", "cuda", "cuda:N", the number of a CUDA device, or a `torch.device`.
Device: TypeAlias = Any

Scoring: TypeAlias = Literal["softmax", "sigmoid"]
GroupRanking: TypeAlias = Literal["top2_sum", "max"]
Gating: TypeAlias = Literal["concat", "interleaved", "none"]
Activation: TypeAlias = Literal["silu", "gelu", "gelu_tanh", "relu", "relu2", "gpt_oss"]
Precision: TypeAlias = Literal["float32", "bfloat16", "int8"]
WrittenFormat: TypeAlias = Literal["q8_0", "q4_0", "mxfp4", "q4_k", "q5_k", "q6_k", "q5_0", "fp8"]
Format: TypeAlias = (
    WrittenFormat
    | Literal["q4_1", "q5_1", "q2_k", "q3_k", "iq4_nl", "iq4_xs", "nvfp4", "int4", "int8"]
    | Literal["iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs", "iq1_m", "iq1_s"]
)
