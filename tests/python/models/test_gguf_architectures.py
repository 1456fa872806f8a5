"""Tiny random models that llama.cpp's own converter wrote, against their source and llama.cpp."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from reference import relative_error

from halmoe.transformers import from_pretrained

WRITERS = Path(__file__).parents[2] / "writers"
TOKENS = torch.randint(3, 96, (1, 21), generator=torch.Generator().manual_seed(0))
COMMON = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3}
COMMON |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_experts_per_tok": 2}
COMMON |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "max_position_embeddings": 256}
SPARSE = {"num_experts": 8, "moe_intermediate_size": 32}
SCALED = {"n_routed_experts": 8, "moe_intermediate_size": 32, "routed_scaling_factor": 1.5}
GROUPED = SCALED | {"n_group": 4, "topk_group": 2, "num_nextn_predict_layers": 0}
LATENT = {"num_key_value_heads": 4, "kv_lora_rank": 32, "q_lora_rank": 64, "v_head_dim": 16}
LATENT |= {"qk_rope_head_dim": 8, "qk_nope_head_dim": 32, "first_k_dense_replace": 1}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "mscale": 0.7, "mscale_all_dim": 0.7}
YARN |= {"original_max_position_embeddings": 64}
MODELS = {
    "olmoe": {"num_experts": 8, "num_key_value_heads": 4},
    "glm4_moe": GROUPED | {"head_dim": 32, "use_qk_norm": True, "attention_bias": True},
    "lfm2_moe": SPARSE | {"num_dense_layers": 1, "layer_types": ["conv", "full_attention", "conv"]},
    "qwen3_next": SPARSE
    | {"layer_types": ["linear_attention", "full_attention", "linear_attention"], "head_dim": 32}
    | {"full_attention_interval": 2, "shared_expert_intermediate_size": 32}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    | {"linear_key_head_dim": 16, "linear_value_head_dim": 16},
    "deepseek_v2": SCALED | LATENT | {"rope_parameters": YARN},
    "deepseek_v3": GROUPED | LATENT | {"scoring_func": "sigmoid"},
    "nemotron_h": GROUPED
    | {"layers_block_type": ["mamba", "attention", "moe"], "head_dim": 16, "moe_latent_size": 32}
    | {"moe_shared_expert_intermediate_size": 64, "mamba_num_heads": 8, "mamba_head_dim": 16}
    | {"n_groups": 2, "ssm_state_size": 16, "chunk_size": 8, "norm_eps": 1e-5},
    "gemma4_text": SPARSE
    | {"enable_moe_block": True, "top_k_experts": 2, "hidden_size_per_layer_input": 0}
    | {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"]}
    | {"head_dim": 16, "global_head_dim": 32, "num_global_key_value_heads": 1}
    | {"attention_k_eq_v": True, "sliding_window": 8, "final_logit_softcapping": 5.0},
}


@torch.no_grad()
def logits_of(model):
    return model(TOKENS, use_cache=False).logits[0].double()


def random_model(kind):
    """Its matrices hold values that q8_0 keeps: each block's largest is 127 steps."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **COMMON | MODELS[kind])
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    for weight in model.state_dict().values():
        weight += 0.1 * torch.randn(weight.shape)
        if weight.ndim > 1 and weight.shape[-1] % 32 == 0:
            weight.mul_(512).round_().clamp_(-127, 127)
            blocks = weight.unflatten(-1, (-1, 32))
            blocks.scatter_(-1, blocks.abs().argmax(-1, keepdim=True), 127).div_(512)
    return model.eval()


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A folder with each model in each type, and each model's logits."""
    if not (source := os.environ.get("HALMOE_TEST_LLAMA_CPP_SOURCE")):
        pytest.skip("HALMOE_TEST_LLAMA_CPP_SOURCE is not set")
    folder, logits = tmp_path_factory.mktemp("converted"), {}
    for kind in MODELS:
        model = random_model(kind)
        model.save_pretrained(folder / kind)
        logits[kind] = logits_of(model)
    # Gemma's converter counts the words.
    words = {"model": {"vocab": {str(word): word for word in range(96)}}, "added_tokens": []}
    (folder / "gemma4_text" / "tokenizer.json").write_text(json.dumps(words))
    folders = [folder / kind for kind in MODELS]
    subprocess.run([sys.executable, WRITERS / "convert_to_gguf.py", source, *folders], check=True)
    return folder, logits


@pytest.mark.parametrize("kind", MODELS)
def test_a_converted_model_gives_the_logits_of_its_source(kind, converted):
    folder, logits = converted
    floats = from_pretrained(folder / f"{kind}-f32.gguf")
    assert relative_error(logits_of(floats), logits[kind]) < 1e-4
    blocks = from_pretrained(folder / f"{kind}-q8_0.gguf", dtype=torch.float32)
    # The converter quantises DeepSeek's keys along their other axis.
    assert relative_error(logits_of(blocks), logits[kind]) < (1e-2 if "deep" in kind else 1e-4)
    assert blocks.get_memory_footprint() < floats.get_memory_footprint() / 2
    options = {"max_new_tokens": 3, "do_sample": False}
    assert torch.equal(
        floats.generate(TOKENS, **options), floats.generate(TOKENS, **options, use_cache=False)
    )


def test_gemma_keeps_its_embedding_quantised(converted):
    model = from_pretrained(converted[0] / "gemma4_text-q8_0.gguf")
    assert not any(weight.shape == (96, 64) for weight in model.parameters())


@pytest.fixture(scope="module")
def llama_logits(tmp_path_factory):
    if not (prefix := os.environ.get("HALMOE_TEST_LLAMA_CPP")):
        pytest.skip("HALMOE_TEST_LLAMA_CPP is not set")
    program = tmp_path_factory.mktemp("llama") / "logits"
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lllama"]
    subprocess.run(["cc", WRITERS / "llama_logits.c", "-o", program, *flags], check=True)
    return program


@pytest.mark.parametrize("kind", MODELS)
def test_a_converted_model_gives_the_logits_of_llama_cpp(kind, converted, llama_logits):
    file = converted[0] / f"{kind}-f32.gguf"
    words = [llama_logits, file, *map(str, TOKENS[0].tolist())]
    printed = subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout
    expected = torch.tensor(np.frombuffer(printed, np.float32)).view(-1, 96).double()
    # ggml's GELU reads a table of float16.
    assert relative_error(logits_of(from_pretrained(file)), expected) < 2e-3


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("deepseek_v2", "deepseek2.expert_weights_scale", 3),
        ("glm4_moe", "glm4moe.expert_gating_func", 1),
        ("gemma4_text", "gemma4.attention.shared_kv_layers", 1),
    ],
)
def test_a_changed_setting_is_applied_or_refused_by_name(kind, key, value, converted, tmp_path):
    folder, logits = converted
    file = shutil.copy(folder / f"{kind}-f32.gguf", tmp_path)
    gguf.GGUFReader(file, "r+").fields[key].parts[-1][0] = value
    if key.endswith("scale"):
        assert relative_error(logits_of(from_pretrained(file)), logits[kind]) > 1e-2
    else:
        with pytest.raises(ValueError, match=key):
            from_pretrained(file)
