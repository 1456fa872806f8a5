"""Writes a few of Qwen3-30B-A3B's layers as a GGUF file, with random weights in Q4_K_M's formats.

Run: scripts/python bench/random_gguf.py qwen3.gguf [--layers 4]
"""

import argparse
import functools
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

WIDTH, EXPERT_WIDTH, EXPERTS, TOP_K = 2048, 768, 128, 8
HEADS, KV_HEADS, HEAD_WIDTH = 32, 4, 128
#: The vocabulary shrinks with the layers, so that the output head keeps its share of the time.
VOCABULARY_PER_LAYER = 3168

F32 = gguf.GGMLQuantizationType.F32
Q4_K = gguf.GGMLQuantizationType.Q4_K
Q6_K = gguf.GGMLQuantizationType.Q6_K

Shape = tuple[int, ...]
random = np.random.default_rng(0)


def random_blocks(format: gguf.GGMLQuantizationType, deviation: float) -> NDArray[np.uint8]:
    """Uniform codes under scales that centre them on 0. Their count is prime, so rows differ."""
    blocks = random.integers(256, size=(100_003, gguf.GGML_QUANT_SIZES[format][1]), dtype=np.uint8)
    if format == Q4_K:
        step = deviation / (63 * np.arange(16).std())
        blocks[:, :4] = np.array([step, 7.5 * step], np.float16).view(np.uint8)
        blocks[:, 4:16] = 0xFF
    else:
        blocks[:, -18:-2] = random.choice(np.array([8, -8], np.int8), (len(blocks), 16))
        blocks[:, -2:] = np.array([deviation / (8 * np.arange(64).std())], np.float16).view(
            np.uint8
        )
    return blocks


def random_tensor(name: str, shape: Shape, format: gguf.GGMLQuantizationType) -> NDArray:
    if len(shape) == 1:
        return np.ones(shape, np.float32)
    # Large embeddings keep the tokens unlike each other, and so spread them over the experts.
    deviation = 8 if name == "token_embd" else shape[-1] ** -0.5
    if format == F32:
        return deviation * random.standard_normal(shape, np.float32)
    return random_matrices(name.rpartition(".")[2], shape, format, deviation)


@functools.cache
def random_matrices(
    role: str, shape: Shape, format: gguf.GGMLQuantizationType, deviation: float
) -> NDArray:
    """Layers share the values of each role, so that 48 take the memory of two. Routers differ."""
    return np.resize(
        random_blocks(format, deviation), gguf.quant_shape_to_byte_shape(shape, format)
    )


def tensors_of(layers: int) -> dict[str, tuple[Shape, gguf.GGMLQuantizationType]]:
    head = (layers * VOCABULARY_PER_LAYER, WIDTH)
    tensors = {"token_embd": (head, Q4_K), "output_norm": ((WIDTH,), F32), "output": (head, Q6_K)}
    for layer in range(layers):
        wider = Q6_K if layer % 2 == 0 else Q4_K
        in_layer = {
            "attn_norm": ((WIDTH,), F32),
            "attn_q": ((HEADS * HEAD_WIDTH, WIDTH), Q4_K),
            "attn_k": ((KV_HEADS * HEAD_WIDTH, WIDTH), Q4_K),
            "attn_v": ((KV_HEADS * HEAD_WIDTH, WIDTH), wider),
            "attn_q_norm": ((HEAD_WIDTH,), F32),
            "attn_k_norm": ((HEAD_WIDTH,), F32),
            "attn_output": ((WIDTH, HEADS * HEAD_WIDTH), Q4_K),
            "ffn_norm": ((WIDTH,), F32),
            "ffn_gate_inp": ((EXPERTS, WIDTH), F32),
            "ffn_gate_exps": ((EXPERTS, EXPERT_WIDTH, WIDTH), Q4_K),
            "ffn_up_exps": ((EXPERTS, EXPERT_WIDTH, WIDTH), Q4_K),
            "ffn_down_exps": ((EXPERTS, WIDTH, EXPERT_WIDTH), wider),
        }
        tensors |= {f"blk.{layer}.{name}": entry for name, entry in in_layer.items()}
    return tensors


def write_model(path: Path, layers: int) -> None:
    writer = gguf.GGUFWriter(path, "qwen3moe")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    writer.add_block_count(layers)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(TOP_K * EXPERT_WIDTH)
    writer.add_expert_feed_forward_length(EXPERT_WIDTH)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(TOP_K)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_key_length(HEAD_WIDTH)
    writer.add_value_length(HEAD_WIDTH)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(layers * VOCABULARY_PER_LAYER)
    for name, (shape, format) in tensors_of(layers).items():
        writer.add_tensor(f"{name}.weight", random_tensor(name, shape, format), raw_dtype=format)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--layers", type=int, default=4)
    arguments = parser.parse_args()
    write_model(arguments.path, arguments.layers)
