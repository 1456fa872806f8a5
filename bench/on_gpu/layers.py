"""Random layers at the shapes of real models, made on the GPU in a few milliseconds."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import halmoe
from halmoe import QuantizedTensor

#: A block's values and bytes, and by their offsets, float16 scales that give weights near 0.02.
BLOCKS = {
    "q4_0": (32, 18, {0: 4e-3}),
    "q8_0": (32, 34, {0: 3e-4}),
    "q4_k": (256, 144, {0: 8e-5, 2: 6e-4}),
    "q5_k": (256, 176, {0: 4e-5, 2: 6e-4}),
    "q6_k": (256, 210, {208: 1.5e-5}),
    "iq4_xs": (256, 136, {0: 1.5e-5}),
    "iq3_s": (256, 110, {0: 1.5e-4}),
    "iq3_xxs": (256, 98, {0: 1.5e-4}),
    "iq2_s": (256, 82, {0: 4e-4}),
    "iq2_xs": (256, 74, {0: 4e-4}),
    "iq2_xxs": (256, 66, {0: 4e-4}),
    "iq1_m": (256, 56, {}),
    "iq1_s": (256, 50, {0: 3e-3}),
}
FORMATS = ["bf16", "int4", "mxfp4", "nvfp4", "fp8", *BLOCKS]
#: Results are checked under routing to this many experts, which alone have to be decoded.
CHECKED_EXPERTS = 16


class Batch(NamedTuple):
    x: Tensor
    ids: Tensor
    weights: Tensor
    #: What the other two were routed from.
    logits: Tensor


@dataclass(frozen=True)
class Model:
    width: int
    hidden: int
    experts: int
    top_k: int
    #: With biases, interleaved gate and up, and its own activation.
    is_gpt_oss: bool = False

    def fits(self, format: str) -> bool:
        block = BLOCKS[format][0] if format in BLOCKS else {"int4": 128, "fp8": 128}.get(format, 1)
        return self.width % block == self.hidden % block == 0

    def batches(self, tokens: int, count: int, among: int | None = None) -> list[Batch]:
        """The same tokens under fresh routing each time, so that weights come from memory."""
        x = torch.randn(tokens, self.width, dtype=torch.bfloat16, device="cuda")
        logits = torch.randn(count, tokens, self.experts, device="cuda")
        logits[..., among or self.experts :] = -1e4
        best, ids = logits.topk(self.top_k)
        routings = zip(ids.int(), best.softmax(-1), logits, strict=True)
        return [Batch(x, *(tensor.clone() for tensor in routing)) for routing in routings]


MODELS = {"qwen3": Model(2048, 768, 128, 8), "gpt-oss": Model(2880, 2880, 32, 4, is_gpt_oss=True)}


def random_matrices(format: str, experts: int, rows: int, depth: int) -> Any:
    def random_bytes(*row: int, low: int = 0, high: int = 256) -> Tensor:
        return torch.randint(low, high, (experts, rows, *row), dtype=torch.uint8, device="cuda")

    def near(size: float, *shape: int) -> Tensor:
        return torch.empty(experts, *shape, device="cuda").uniform_(size / 2, 1.5 * size)

    if format in BLOCKS:
        values, block_bytes, sizes = BLOCKS[format]
        blocks = random_bytes(depth // values, block_bytes)
        for offset, size in sizes.items():
            scales = near(size, rows, depth // values, 1).half()
            blocks[..., offset : offset + 2] = scales.view(torch.uint8)
        if format == "iq1_m":  # The top nibble of its float16.
            blocks[..., 55] = blocks[..., 55] & 0x0F | 0x10
        return QuantizedTensor(blocks.flatten(2), format, (experts, rows, depth))
    if format in ("bf16", "fp8"):
        normal = torch.randn(experts, rows, depth, dtype=torch.bfloat16, device="cuda")
        if format == "bf16":
            return normal.mul_(0.02)
        codes = normal.mul_(50).to(torch.float8_e4m3fn)
        return QuantizedTensor.from_fp8(codes, near(4e-4, rows // 128, depth // 128), (128, 128))
    codes = random_bytes(depth // 2)
    if format == "int4":
        return QuantizedTensor.from_int4(codes, near(4e-3, rows, depth // 128).bfloat16())
    if format == "mxfp4":
        return QuantizedTensor.from_mxfp4(codes, random_bytes(depth // 32, low=118, high=122))
    scales = near(100, rows, depth // 16).to(torch.float8_e4m3fn)
    return QuantizedTensor.from_nvfp4(codes, scales, near(7e-5))


class Layer:
    def __init__(self, model: Model, format: str) -> None:
        self.model, self.format = model, format
        shapes = [(2 * model.hidden, model.width), (model.width, model.hidden)]
        #: These two have gate_up's, and then down's.
        self.matrices = [random_matrices(format, model.experts, *shape) for shape in shapes]
        self.biases: list[Any] = [None, None]
        self.options: dict[str, Any] = {}
        if model.is_gpt_oss:
            self.biases = [
                (torch.randn(model.experts, rows, device="cuda") / 10).bfloat16()
                for rows, _ in shapes
            ]
            self.options = dict(zip(("gate_up_bias", "down_bias"), self.biases, strict=True))
            self.options |= {"gating": "interleaved", "activation": "gpt_oss"}

    @property
    def nbytes(self) -> int:
        return sum(matrices.nbytes for matrices in self.matrices)

    def packed(self, **options: Any) -> halmoe.Experts:
        return halmoe.Experts(*self.matrices, **self.options, **options)

    @functools.cached_property
    def _decoded(self) -> list[Tensor]:
        firsts = [matrices[:CHECKED_EXPERTS] for matrices in self.matrices]
        return [some.float() if self.format == "bf16" else some.dequantize() for some in firsts]

    def expected(self, batch: Batch) -> Tensor:
        """In float32, for a batch among the first CHECKED_EXPERTS."""

        def product(which: int, expert: int, rows: Tensor) -> Tensor:
            bias = self.biases[which]
            bias = None if bias is None else bias[expert].float()
            return F.linear(rows, self._decoded[which][expert], bias)

        out = torch.zeros_like(batch.x, dtype=torch.float32)
        for expert in range(CHECKED_EXPERTS):
            tokens, slots = torch.where(batch.ids == expert)
            both = product(0, expert, batch.x[tokens].float())
            if self.model.is_gpt_oss:
                gate = both[:, ::2].clamp(max=7)
                hidden = (both[:, 1::2].clamp(-7, 7) + 1) * gate * torch.sigmoid(1.702 * gate)
            else:
                gate, up = both.chunk(2, 1)
                hidden = F.silu(gate) * up
            out[tokens] += batch.weights[tokens, slots, None] * product(1, expert, hidden)
        return out
