"""The steps of a load, and the options that transformers would otherwise have handled."""

from __future__ import annotations

import os
from typing import Any, Literal

import torch
from torch import Tensor
from transformers import GenerationConfig

from halmoe._types import Precision
from halmoe.transformers import _dense, _experts
from halmoe.transformers._errors import prefixed
from halmoe.transformers._host.modules import speed_up
from halmoe.transformers._loading import adapters, card, costs
from halmoe.transformers._loading.configuration import dtype_of, open_checkpoint, skeleton_of
from halmoe.transformers._loading.files import Files, locate
from halmoe.transformers._loading.layers import fill_layers
from halmoe.transformers._loading.plan import Plan, plan_of
from halmoe.transformers._loading.reading import plain_parameter
from halmoe.transformers._loading.residence import ExpertMemory, checked_expert_memory
from halmoe.transformers._loading.stored import some_of, warn
from halmoe.transformers._mapped import unmap_pages
from halmoe.transformers._settings import Quantize, Settings, checked_settings
from halmoe.transformers._widths import warn_of_odd_widths

_REMOTE_CODE_OPTIONS = ("code_revision", "trust_remote_code")
_REFUSED_OPTIONS = (
    "distributed_config",
    "quantization_config",
    "state_dict",
    "tp_plan",
    "tp_size",
    "device_mesh",
)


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


def _check_layers(skeleton: Any) -> None:
    if not _experts.experts_in(skeleton):
        raise ValueError(
            f"no module of {type(skeleton).__name__} uses transformers' experts interface"
        )


def _state_for_transformers(
    skeleton: Any, plan: Plan, dtype: torch.dtype, may_view: bool
) -> dict[str, Tensor]:
    """A weight that halmoe holds back is one zero, repeated, so that it takes no memory."""
    likes, state = skeleton.state_dict(), {}
    for name, (piece, *_) in plan.held.items():
        if piece.parameter == name:  # transformers ties an output head itself.
            zero = torch.zeros((), dtype=likes[name].dtype, device="cpu")
            state[piece.key if piece.expert is None else name] = zero.expand(likes[name].shape)
    for piece in plan.passed_on:
        is_exact = _dense.is_kept_in_float32(skeleton, piece.parameter)
        own_dtype = torch.float32 if is_exact else dtype
        state[piece.key] = plain_parameter(piece.stored, own_dtype, may_view)
        unmap_pages(piece.stored.planes)
    return state


def _restore_routing_biases(model: Any, plan: Plan) -> None:
    """They only rank the experts, and in 16 bits they would tie. Few models protect them."""
    for piece in plan.passed_on:
        if piece.parameter.endswith(("correction_bias", "expert_bias")):
            bias = model.get_parameter_or_buffer(piece.parameter)
            stored = plain_parameter(piece.stored, torch.float32)
            if stored.dtype == torch.float32 and stored.shape == bias.shape:
                bias.data = stored


def _load(
    files: Files,
    gguf_file: str | None,
    settings: Settings,
    device: torch.device,
    expert_memory: int | Literal["cpu"] | None,
    **options: Any,
) -> tuple[Any, dict[str, Any]]:
    asked_dtype, older_name = options.pop("dtype", None), options.pop("torch_dtype", None)
    remote_code = {key: options.pop(key) for key in _REMOTE_CODE_OPTIONS if key in options}
    checkpoint, config, options = open_checkpoint(files, gguf_file, options, remote_code)
    dtype = dtype_of(asked_dtype or older_name, config, checkpoint, device)
    if dtype != torch.float32 or (asked_dtype or older_name) in (None, "auto"):
        settings = settings._replace(quantized_precision="int8")
    skeleton = skeleton_of(config, checkpoint, dtype=dtype, **remote_code)
    _check_layers(skeleton)
    plan = plan_of(skeleton, checkpoint.pieces(skeleton), settings)
    residence = None
    if device.type == "cuda":
        room = card.room_on(device)
        residence = card.choose_residence(skeleton, plan, settings, room, expert_memory)
    stored = {name: pieces[0].stored for name, pieces in plan.held.items()}
    bits = {name: s.bits for name, s in stored.items() if s.bits and not s.lacking_format}
    warn_of_odd_widths(skeleton, settings, bits)
    costs.warn_of_widening(skeleton, plan, settings, dtype)
    if not settings.pack:
        costs.warn_of_copies(plan, dtype)

    generation = options.pop("generation_config", None)
    may_view = checkpoint.has_writable_views and not settings.pack
    model, report = type(skeleton).from_pretrained(
        None,
        config=skeleton.config,
        state_dict=_state_for_transformers(skeleton, plan, dtype, may_view),
        dtype=dtype,
        generation_config=generation or GenerationConfig.from_model_config(skeleton.config),
        experts_implementation="halmoe",
        output_loading_info=True,
        **{"use_kernels": False} | options,  # A kernel from the Hub would replace the MoE block.
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"the checkpoint lacks {some_of(missing)}")
    _restore_routing_biases(model, plan)
    model._weight_conversions = None  # It then saves under the published names, and not ours.
    adapters.accept_adapters_of_either_class(model)
    with torch.no_grad():
        fill_layers(model, plan.held, settings, device, residence)
    if device.type == "cpu" and settings.dense:
        speed_up(model)
    return model.to(device), report


def from_pretrained(
    name: str | os.PathLike[str],
    *,
    gguf_file: str | None = None,
    quantize: Quantize = None,
    precision: Precision | None = None,
    dense: bool = True,
    pack: bool = True,
    batch_invariant: bool = False,
    expert_memory: ExpertMemory = None,
    **kwargs: Any,
) -> Any:
    """Return what `AutoModelForCausalLM.from_pretrained(name, **kwargs)` would, prepared.

    Quantised weights keep their bit width, and are packed a layer at a time. It reads floats,
    MXFP4, FP8, NVFP4, int4 and int8 as their quantisers write them, and GGUF. A checkpoint that it
    cannot read right raises a ValueError that names the tensor or setting. A multimodal one keeps
    its vision tower.

    `name` may also be a GGUF file, a folder with one model's GGUF files, "repository:file.gguf",
    or a PEFT adapter, which stands for its base model with that adapter.

    `quantize`, `precision`, `dense` and `batch_invariant` are those of `prepare`. Without a
    `precision`, layers with quantised weights run at "int8", unless you pass `dtype=torch.float32`.
    `pack=False` leaves the weights where the file is mapped, for models larger than memory.

    With `device_map="cuda"`, experts and dense layers go to the card at their own bit width.
    Experts that do not fit are paged from pinned host memory. `expert_memory` is how much of the
    card they may take, in bytes or such as "6GiB". By default that is what is free, less 2 GiB.
    With "cpu", or with `pack=False`, they run on the host.
    """
    with prefixed("from_pretrained"):
        for option in _REFUSED_OPTIONS:
            if kwargs.pop(option, None) is not None:
                raise ValueError(f"it does not take {option}")
        if (asked := kwargs.pop("experts_implementation", None)) not in (None, "halmoe"):
            raise ValueError(f"experts_implementation is {asked!r}, but must be 'halmoe'")
        device = _device_of(device_map := kwargs.pop("device_map", None))
        settings = checked_settings(
            quantize, precision, dense=dense, pack=pack, batch_invariant=batch_invariant
        )
        budget = checked_expert_memory(expert_memory)
        if isinstance(budget, int) and not (
            pack and (device.type == "cuda" or device_map == "auto")
        ):
            raise ValueError("a size for expert_memory needs device_map='cuda', and pack=True")
        wants_report = kwargs.pop("output_loading_info", False)
        adapter_name = kwargs.pop("adapter_name", "default")
        adapter_options = kwargs.pop("adapter_kwargs", None) or {}
        folder, gguf = locate(name, gguf_file, kwargs.get("subfolder", ""))
        files = Files(folder, kwargs)
        adapter = Files(folder, files.hub_options | adapter_options)
        # A path that ends in .gguf means that file, whatever lies beside it.
        peft = adapter.read_json("adapter_config.json") if folder == os.fspath(name) else None
        if peft is not None and files.find(gguf or "config.json") is None:
            name = adapters.base_model_of(peft)
            folder, gguf = locate(name, gguf_file)
            files = Files(folder, files.options_for_another())
        try:
            model, report = _load(
                files, gguf, settings, device, budget if pack else "cpu", **kwargs
            )
        except card.CardTooSmallError as error:
            if device_map != "auto":
                raise ValueError(f"{error}. Load it with device_map='cpu'") from None
            warn(f"{error}, so the whole model runs on the CPU")
            model, report = _load(files, gguf, settings, torch.device("cpu"), None, **kwargs)
        model.name_or_path = model.config.name_or_path = os.fspath(name)
        if peft is not None:
            adapters.load_adapter(model, adapter, adapter_name)
    return (model, report) if wants_report else model
