"""The steps of a load, and the options that transformers would otherwise have handled."""

from __future__ import annotations

import copy
import os
from typing import Any

import torch
from torch import Tensor
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM, GenerationConfig

from halmoe._types import Precision
from halmoe.transformers import _dense, _experts
from halmoe.transformers._errors import prefixed
from halmoe.transformers._loading import costs
from halmoe.transformers._loading.files import Files
from halmoe.transformers._loading.hub_checkpoint import HubCheckpoint
from halmoe.transformers._loading.layers import fill_layers
from halmoe.transformers._loading.plan import Plan, plan_of
from halmoe.transformers._loading.reading import plain_parameter
from halmoe.transformers._loading.stored import Checkpoint, some_of
from halmoe.transformers._mapped import unmap_pages
from halmoe.transformers._settings import Quantize, Settings, checked_settings

_REMOTE_CODE_OPTIONS = ("code_revision", "trust_remote_code")
_REFUSED_OPTIONS = ("distributed_config", "quantization_config", "state_dict", "tp_plan")
#: The configuration's loader would take these for settings of its own.
_MODEL_OPTIONS = ("attn_implementation", "generation_config", "key_mapping")


def _device_of(device_map: Any) -> torch.device:
    if isinstance(device_map, dict) and list(device_map) == [""]:
        device_map = device_map[""]
    if device_map is None or device_map == "auto":
        device_map = "cuda" if device_map == "auto" and torch.cuda.is_available() else "cpu"
    if isinstance(device_map, int):
        device_map = f"cuda:{device_map}"
    if str(device_map).partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f"device_map is {device_map!r}, but must name the CPU or one CUDA device")
    device = torch.device(device_map)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device_map is {device_map!r}, but PyTorch finds no such device")
    return device


def _dtype_of(asked: Any, config: Any, checkpoint: Checkpoint) -> torch.dtype:
    if asked in (None, "auto"):
        asked = config.dtype or checkpoint.dtype
    dtype = getattr(torch, asked, None) if isinstance(asked, str) else asked
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"dtype is {asked!r}, but must be float32, float16, bfloat16 or 'auto'")
    return dtype


def _open(
    files: Files, gguf_file: str | None, options: dict[str, Any], remote_code: dict[str, Any]
) -> tuple[Checkpoint, Any, dict[str, Any]]:
    """The checkpoint, the configuration, and the options that neither of them has taken."""
    config = copy.deepcopy(options.pop("config", None))
    kept = {key: options.pop(key) for key in _MODEL_OPTIONS if key in options}
    gguf = None
    if gguf_file is not None:
        # Imported here, because only it needs the gguf package.
        from halmoe.transformers._loading.gguf_checkpoint import GgufCheckpoint

        gguf = GgufCheckpoint(files, os.fspath(gguf_file))
    if gguf is not None and config is None:
        kind = CONFIG_MAPPING[gguf.config["model_type"]]
        config, options = kind.from_dict(gguf.config, return_unused_kwargs=True, **options)
    elif config is None or isinstance(config, (str, os.PathLike)):
        config, options = AutoConfig.from_pretrained(
            config or files.name,
            return_unused_kwargs=True,
            **files.hub_options,
            **remote_code,
            **options,
        )
    options.pop("name_or_path", None)
    options |= kept
    if gguf is None and not options.get("generation_config"):
        generation = files.read_json("generation_config.json")
        options["generation_config"] = generation and GenerationConfig.from_dict(generation)
    return gguf or HubCheckpoint(files, config, options), config, options


def _check_layers(skeleton: Any, settings: Settings) -> None:
    modules = _experts.experts_in(skeleton)
    if not modules:
        raise ValueError(
            f"no module of {type(skeleton).__name__} uses transformers' experts interface"
        )
    for name, experts in modules.items():
        with prefixed(f"{name} cannot be packed"):
            _experts.check_widths(experts, settings)
    _dense.warn_of_odd_widths(_dense.dense_layers(skeleton), settings)


def _state_for_transformers(skeleton: Any, plan: Plan, dtype: torch.dtype) -> dict[str, Tensor]:
    """A weight that halmoe holds back is one zero, repeated, so that it takes no memory."""
    likes, state = skeleton.state_dict(), {}
    for name, (piece, *others) in plan.held.items():
        if piece.parameter == name:  # transformers ties an output head itself.
            zero = torch.zeros((), dtype=likes[name].dtype, device="cpu")
            state[name if others else piece.key] = zero.expand(likes[name].shape)
    for piece in plan.passed_on:
        is_exact = _dense.is_kept_in_float32(skeleton, piece.parameter)
        state[piece.key] = plain_parameter(piece.stored, torch.float32 if is_exact else dtype)
        if piece.stored.is_quantized:
            unmap_pages(piece.stored.planes)
    return state


def _load(
    files: Files, gguf_file: str | None, settings: Settings, device: torch.device, **options: Any
) -> tuple[Any, dict[str, Any]]:
    asked_dtype, older_name = options.pop("dtype", None), options.pop("torch_dtype", None)
    remote_code = {key: options.pop(key) for key in _REMOTE_CODE_OPTIONS if key in options}
    checkpoint, config, options = _open(files, gguf_file, options, remote_code)
    dtype = _dtype_of(asked_dtype or older_name, config, checkpoint)
    with torch.device("meta"):
        skeleton = AutoModelForCausalLM.from_config(config, dtype=dtype, **remote_code)
    _check_layers(skeleton, settings)
    plan = plan_of(skeleton, checkpoint.pieces(skeleton), settings)
    costs.warn_of_widening(skeleton, plan, settings, dtype)
    if not settings.pack:
        costs.warn_of_copies(plan, dtype)

    generation = options.pop("generation_config", None)
    model, report = type(skeleton).from_pretrained(
        None,
        config=skeleton.config,
        state_dict=_state_for_transformers(skeleton, plan, dtype),
        dtype=dtype,
        generation_config=generation or GenerationConfig.from_model_config(skeleton.config),
        experts_implementation="halmoe",
        output_loading_info=True,
        **{"use_kernels": False} | options,  # A kernel from the Hub would replace the MoE block.
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"the checkpoint lacks {some_of(missing)}")
    unmap_pages(plane for piece in plan.passed_on for plane in piece.stored.planes)
    with torch.no_grad():
        fill_layers(model, plan.held, settings, device)
    model.name_or_path = model.config.name_or_path = files.name
    return model.to(device), report


def from_pretrained(
    name: str | os.PathLike[str],
    *,
    gguf_file: str | None = None,
    quantize: Quantize = None,
    precision: Precision | None = None,
    dense: bool = True,
    pack: bool = True,
    **kwargs: Any,
) -> Any:
    """Return what `AutoModelForCausalLM.from_pretrained(name, **kwargs)` would, prepared.

    Quantised weights keep their bit width, and are packed a layer at a time. It reads floats,
    MXFP4, FP8, NVFP4, compressed-tensors' int4, 4-bit GPTQ and AWQ, and with `gguf_file`, GGUF. A
    checkpoint that it cannot read right raises a ValueError that names the tensor or setting.

    `quantize`, `precision` and `dense` are those of `prepare`. `pack=False` leaves the weights
    where the file is mapped, for models larger than memory. With `device_map="cuda"` the experts
    stay in host memory, and everything else goes to the device, widened.
    """
    with prefixed("from_pretrained"):
        for option in _REFUSED_OPTIONS:
            if kwargs.pop(option, None) is not None:
                raise ValueError(f"it does not take {option}")
        if (asked := kwargs.pop("experts_implementation", None)) not in (None, "halmoe"):
            raise ValueError(f"experts_implementation is {asked!r}, but must be 'halmoe'")
        device = _device_of(kwargs.pop("device_map", None))
        settings = checked_settings(
            quantize, precision, dense=dense and device.type == "cpu", pack=pack
        )
        wants_report = kwargs.pop("output_loading_info", False)
        files, adapter = Files(name, kwargs), None
        # A PEFT adapter's folder stands for its base model with the adapter loaded.
        if gguf_file is None and (peft := files.read_json("adapter_config.json")) is not None:
            adapter = files
            if files.find("config.json") is None:
                files = files.of_another(peft["base_model_name_or_path"])
        model, report = _load(files, gguf_file, settings, device, **kwargs)
        if adapter is not None:
            model.load_adapter(adapter.name, adapter_kwargs=adapter.hub_options)
    return (model, report) if wants_report else model
