"""`from_pretrained` on safetensors checkpoints: each published layout, and the options."""

import copy
import gc
import json
import pickle
import warnings
import weakref

import pytest
import torch
import transformers
from on_device import needs_device
from published import (
    LAYOUTS,
    TOKENS,
    edit_config,
    edit_tensors,
    float_model,
    logit_error,
    logits,
    write_checkpoint,
)
from reference import relative_error
from tiny_models import MODELS, experts_in, tiny_model
from unrounded import from_pretrained

import halmoe
import halmoe.transformers
from halmoe.transformers import prepare

pytestmark = pytest.mark.filterwarnings("error:from_pretrained", "error:halmoe")


def packed_linears(model):
    return {n for n, m in model.named_modules() if type(m).__name__ == "PackedLinear"}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_eagers_logits_at_its_own_bit_width(layout, tmp_path):
    eager = write_checkpoint(tmp_path, layout)
    model = from_pretrained(tmp_path)
    assert type(model) is type(eager)
    assert logit_error(model, eager) < 1e-4
    file_size = (tmp_path / "model.safetensors").stat().st_size
    assert 0.8 * file_size < model.get_memory_footprint() < 1.35 * file_size
    assert logit_error(from_pretrained(tmp_path, dense=False), eager) < 1e-4

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert logit_error(from_pretrained(tmp_path, pack=False), eager) < 1e-4
    copies = [str(warning.message) for warning in said if "pack=False" in str(warning.message)]
    if layout.startswith(("gptq", "awq", "packed")):
        assert [layout.split()[0] in message.lower() for message in copies] == [True]
    else:
        assert not copies


@pytest.mark.parametrize("kind", MODELS)
def test_a_float_checkpoint_gives_eagers_logits(kind, tmp_path):
    tiny_model(kind).bfloat16().save_pretrained(tmp_path, max_shard_size="100KB")
    eager = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, dtype=torch.float32, experts_implementation="eager"
    )
    for pack in (True, False):
        assert logit_error(from_pretrained(tmp_path, dtype="float32", pack=pack), eager) < 1e-4


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("layout", ["fp8 blocks", "mxfp4 of gpt-oss"])
def test_a_narrow_model_is_as_close_to_float32_as_eager_is(layout, dtype, tmp_path):
    def token_error(model):
        return ((logits(model) - exact).norm(dim=-1) / exact.norm(dim=-1)).median()

    eager = write_checkpoint(tmp_path, layout)
    exact = logits(eager)
    edit_config(tmp_path, lambda config: config.update(dtype=str(dtype).removeprefix("torch.")))
    model = from_pretrained(tmp_path)
    assert model.dtype == model.lm_head.weight.dtype == dtype
    assert token_error(model) <= 1.5 * token_error(eager.to(dtype))


def test_pack_false_reads_the_file_itself(tmp_path):
    write_checkpoint(tmp_path, "mxfp4 of gpt-oss")
    mapped, packed = (from_pretrained(tmp_path, pack=pack) for pack in (False, True))
    before = [logits(mapped), logits(packed)]
    with (tmp_path / "model.safetensors").open("r+b") as file:
        header_size = int.from_bytes(file.read(8), "little")
        tensor = json.loads(file.read(header_size))["model.layers.0.mlp.experts.down_proj_blocks"]
        start, end = tensor["data_offsets"]
        file.seek(8 + header_size + start)
        file.write(bytes(end - start))
    assert relative_error(logits(mapped), before[0]) > 0.1
    assert torch.equal(logits(packed), before[1])


def test_modelopts_older_settings_file_and_activation_scales(tmp_path):
    eager = write_checkpoint(tmp_path, "nvfp4 ModelOpt")
    edit_config(tmp_path, lambda config: config.pop("quantization_config"))
    settings = {"quantization": {"quant_algo": "NVFP4", "group_size": 16}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(settings))
    scale = {"model.layers.0.mlp.experts.1.up_proj.input_scale": torch.tensor(0.5)}
    edit_tensors(tmp_path, lambda tensors: tensors.update(scale))
    with pytest.warns(UserWarning, match=r"no use for .*experts\.1\.up_proj\.input_scale"):
        assert logit_error(from_pretrained(tmp_path), eager) < 1e-4


def test_transformers_options_are_kept(tmp_path):
    eager = float_model("mixtral")
    eager.generation_config.max_new_tokens = 3
    eager.save_pretrained(tmp_path / "inner", variant="small")
    model, report = from_pretrained(
        tmp_path,
        subfolder="inner",
        variant="small",
        attn_implementation="eager",
        num_experts_per_tok=3,
        device_map="cpu",
        output_loading_info=True,
    )
    assert not any(report.values())
    assert (model.config._attn_implementation, model.config.num_experts_per_tok) == ("eager", 3)
    assert (model.name_or_path, model.training) == (str(tmp_path), False)
    assert model.generate(TOKENS[:1]).shape == (1, TOKENS.shape[1] + 3)


def test_a_pytorch_file_loads(tmp_path):
    eager = tiny_model("mixtral", "eager")
    eager.config.save_pretrained(tmp_path)
    torch.save(eager.state_dict(), tmp_path / "pytorch_model.bin")
    assert logit_error(from_pretrained(tmp_path), eager) < 1e-4


def test_experts_with_a_function_of_their_own_are_widened_with_a_warning(tmp_path):
    eager = write_checkpoint(tmp_path, "int4 rows", hidden_act="tanh")
    with (
        pytest.warns(UserWarning, match="MixtralExperts is not packed"),
        pytest.warns(UserWarning, match="widened to torch.float32.* takes 6.00 MiB, for 0.77 MiB"),
    ):
        assert logit_error(from_pretrained(tmp_path), eager) < 1e-4


@torch.no_grad()
def rounded(model, formats):
    """The model with the values that `formats` would give its weights, but for its routers."""
    for name, weight in model.named_parameters():
        kind = {"gate_up_proj": "gate_up", "down_proj": "down"}.get(name.rpartition(".")[2])
        kind = "dense" if name.endswith(("_proj.weight", "lm_head.weight")) else kind
        if kind in formats:
            weight.copy_(halmoe.quantize(weight, formats[kind]).dequantize())
    return model


@pytest.mark.parametrize(
    "formats",
    [
        dict.fromkeys(["gate_up", "down", "dense"], "q8_0"),
        {"gate_up": "q4_k", "down": "q5_0"},
        {"dense": "q4_0"},
    ],
)
@pytest.mark.parametrize("source", ["floats", "prepare", "fp8 blocks"])
def test_quantize_converts_each_kind_of_weight(source, formats, tmp_path):
    quantize = "q8_0" if len(formats) == 3 else formats
    eager = write_checkpoint(tmp_path, source) if source in LAYOUTS else float_model("qwen3_moe")
    if source == "floats":
        eager.save_pretrained(tmp_path)
    if source == "prepare":
        model = prepare(copy.deepcopy(eager), quantize, dense=True)
    else:
        model = from_pretrained(tmp_path, quantize=quantize)
    if source == "fp8 blocks" and quantize == "q8_0":  # Only the head is wider than that.
        eager.lm_head.weight.data = halmoe.quantize(eager.lm_head.weight.data, "q8_0").dequantize()
        formats = {}
    else:
        assert logit_error(model, eager) > 1e-3
    assert logit_error(model, rounded(eager, formats)) < 1e-4


def test_quantize_leaves_narrower_weights_and_fits_odd_widths_with_one_warning(tmp_path):
    eager = write_checkpoint(tmp_path, "mxfp4 of gpt-oss")
    model = from_pretrained(tmp_path, quantize={"gate_up": "q4_k", "down": "q4_k"})
    assert logit_error(model, eager) < 1e-4

    eager = float_model("mixtral", hidden_size=96, intermediate_size=40)
    eager.save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="take q5_0 for q4_k; .* not converted to q4_k") as said:
        model = from_pretrained(tmp_path, quantize="q4_k")
    assert len(said) == 1
    assert logit_error(model, rounded(eager, {"gate_up": "q5_0", "dense": "q5_0"})) < 1e-4


def test_dense_takes_attention_shared_experts_and_the_head_but_no_router():
    settings = {"num_experts": 8, "moe_intermediate_size": 32, "num_hidden_layers": 1}
    settings |= {"shared_expert_intermediate_size": 40, "vocab_size": 99, "hidden_size": 64}
    config = transformers.AutoConfig.for_model("qwen2_moe", **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with pytest.warns(
        UserWarning, match=r"1 weights, such as .*down_proj.weight, are not converted"
    ):
        prepare(model, "q8_0", dense=True)
    layer = [f"self_attn.{part}_proj" for part in "qkvo"]
    layer += [f"mlp.shared_expert.{part}_proj" for part in ("gate", "up", "down")]
    assert packed_linears(model) == {"lm_head", *(f"model.layers.0.{name}" for name in layer)}
    assert not packed_linears(prepare(tiny_model()))


def test_quantised_layers_run_at_int8_unless_float32_is_asked_for(tmp_path):
    float_model("mixtral").save_pretrained(tmp_path)
    x, ids, weights = torch.randn(5, 256), torch.arange(10).view(5, 2) % 4, torch.rand(5, 2)

    def results(**options):
        model = halmoe.transformers.from_pretrained(tmp_path, **options)
        return model.lm_head(x), model.model.layers[0].mlp.experts(x, ids, weights)

    exact, integer = (results(quantize="q4_0", precision=p) for p in ("float32", "int8"))
    for rounded, expected in zip(integer, exact, strict=True):
        assert 1e-4 < relative_error(rounded, expected.double()) < 2e-2
    for options, expected in [
        ({"quantize": "q4_0"}, integer),
        ({"quantize": "q4_0", "dtype": "auto", "pack": False}, integer),
        ({"quantize": "q4_0", "dtype": torch.float32}, exact),
        ({"quantize": {"dense": "q4_0"}}, (integer[0], results(precision="float32")[1])),
    ]:
        for actual, wanted in zip(results(**options), expected, strict=True):
            assert relative_error(actual, wanted.double()) < 1e-5, options


def test_only_prepare_is_batch_invariant_by_default(tmp_path):
    float_model("mixtral").save_pretrained(tmp_path)
    for model, is_invariant in [
        (from_pretrained(tmp_path), False),
        (from_pretrained(tmp_path, batch_invariant=True), True),
        (prepare(tiny_model(), dense=True), True),
        (prepare(tiny_model(), dense=True, batch_invariant=False), False),
    ]:
        for layer in (model.lm_head, model.model.layers[0].mlp.experts):
            assert layer._halmoe_packed.batch_invariant == is_invariant


def test_a_tied_head_follows_its_embedding(tmp_path):
    eager = float_model("granitemoe", tie_word_embeddings=True)
    eager.save_pretrained(tmp_path)
    model = from_pretrained(tmp_path)
    assert model.lm_head.weight is model.get_input_embeddings().weight
    for each in (model, eager):
        each.get_input_embeddings().weight.data[::2] *= 2
    assert logit_error(model, eager) < 1e-4


def test_quantising_a_tied_head_leaves_the_embedding_as_it_was(tmp_path):
    eager = float_model("granitemoe", tie_word_embeddings=True)
    eager.save_pretrained(tmp_path)
    model = from_pretrained(tmp_path, quantize={"dense": "q4_0"})
    model.tie_weights()
    assert not model.get_input_embeddings().weight.requires_grad
    eager.lm_head.weight = torch.nn.Parameter(eager.lm_head.weight.clone())
    assert logit_error(model, rounded(eager, {"dense": "q4_0"})) < 1e-4


def test_a_loaded_model_copies_and_compiles_but_does_not_pickle(tmp_path):
    eager = write_checkpoint(tmp_path, "int4 rows")
    model = from_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match="would lack them"):
        model.state_dict()
    with pytest.raises(RuntimeError, match="cannot be loaded"):
        experts_in(model)[0].load_state_dict(experts_in(eager)[0].state_dict())
    with pytest.raises(TypeError, match="in memory only"):
        pickle.dumps(model)

    twin, footprint, original = (
        copy.deepcopy(model),
        model.get_memory_footprint(),
        weakref.ref(model),
    )
    del model
    gc.collect()
    assert original() is None
    assert twin.get_memory_footprint() == footprint
    twin.compile(backend="aot_eager", fullgraph=True)
    assert logit_error(twin, eager) < 1e-4


@needs_device
@pytest.mark.parametrize("layout", ["fp8 blocks", "mxfp4 of gpt-oss", "gptq"])
def test_on_a_device_only_the_experts_stay_in_host_memory(layout, tmp_path):
    eager = write_checkpoint(tmp_path, layout)
    model = from_pretrained(tmp_path, device_map="cuda", expert_memory="cpu", dense=False)
    assert {parameter.device.type for parameter in model.parameters()} == {"cuda"}
    assert not packed_linears(model)
    assert not any("experts" in name for name, _ in model.named_parameters())
    assert logit_error(model, eager) < 1e-4

    for each in (model, eager):
        each(TOKENS.to(each.device), labels=TOKENS.to(each.device)).loss.backward()
    ours, expected = (each.get_input_embeddings().weight.grad for each in (model, eager))
    assert relative_error(ours.cpu(), expected.double()) < 1e-4
