"""Reads a checkpoint's `quantization_config`, and refuses the settings that halmoe lacks."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

Config = dict[str, Any]


class Scheme(NamedTuple):
    """What the tensors cannot say for themselves. Their names and dtypes give the layout."""

    method: str | None = None
    #: The (rows, columns) that an FP8 scale may cover. None is a whole axis.
    fp8_blocks: tuple[tuple[int | None, int | None], ...] = ()
    #: The widths that an integer code may have, each with the columns that a scale may then cover.
    #: None is a whole row.
    integers: tuple[tuple[int, int | None], ...] = ()
    needs_zeros: bool = False
    needs_group_index: bool = False
    #: GPTQ's first form stores each word of zero points with 1 taken from every one of them.
    has_lowered_zeros: bool = False
    #: Whether every zero point has to be the middle code.
    is_symmetric: bool = False
    #: The tool behind GPTQ's or AWQ's tensors, or "" if it left no name.
    writer: str | None = None


_BY_ROW_OR_TENSOR = ((1, None), (None, None))
_MXFP8 = (1, 32)


def _setting(config: Config, key: str, allowed: Collection[Any], default: Any = None) -> Any:
    value = config.get(key, default)
    value = value.lower() if isinstance(value, str) else value
    if value not in tuple(allowed):
        raise ValueError(
            f"the checkpoint's quantisation setting {key} is {config.get(key)!r}, but halmoe reads "
            f"only {', '.join(repr(choice) for choice in allowed if choice is not None)}"
        )
    return value


def _size(key: str, size: Any) -> int | None:
    if size is None or size == -1:
        return None
    if type(size) is not int or size < 1:
        raise ValueError(f"the checkpoint's quantisation setting {key} has the size {size!r}")
    return size


def _block(config: Config, key: str) -> tuple[int | None, int | None]:
    block = config.get(key)
    if not isinstance(block, (list, tuple)) or len(block) != 2:
        raise ValueError(f"the checkpoint's quantisation setting {key} is {block!r}, not two sizes")
    return _size(key, block[0]), _size(key, block[1])


def _fp8(config: Config) -> Scheme:
    _setting(config, "fmt", ["e4m3"], "e4m3")
    if config.get("weight_block_size") is not None:
        return Scheme(fp8_blocks=(_block(config, "weight_block_size"),))
    is_mx = config["quant_method"].lower() == "mxfp8"
    return Scheme(fp8_blocks=(_MXFP8,) if is_mx else _BY_ROW_OR_TENSOR)


def _modelopt(config: Config) -> Scheme:
    algorithms = ["nvfp4", "w4a16_nvfp4", "w4a8_nvfp4_fp8", "mxfp4", "w4a16_mxfp4"]
    algorithms += ["w4a8_mxfp4_fp8", "fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "mxfp8"]
    algorithms += ["w8a16"]
    blocks = [*_BY_ROW_OR_TENSOR, _MXFP8]
    for part in (config, *(config.get("quantized_layers") or {}).values()):
        allowed = [*algorithms, "mixed_precision"] if part is config else algorithms
        if _setting(part, "quant_algo", allowed) == "fp8_pb_wo":
            side = _size("group_size", part.get("group_size")) or 128
            blocks.insert(0, (side, side))
    return Scheme(fp8_blocks=tuple(dict.fromkeys(blocks)), integers=((8, None),))


def _compressed_tensors(config: Config) -> Scheme:
    formats = ["pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized"]
    formats += ["float-quantized", "naive-quantized", "mxfp8-quantized", "int-quantized"]
    formats += ["mixed-precision"]
    _setting(config, "format", formats)
    _setting(config.get("sparsity_config") or {}, "format", ["dense"], "dense")
    if (config.get("transform_config") or {}).get("config_groups"):
        raise ValueError("the checkpoint's transform_config rotates activations; halmoe does not")
    blocks, integers, are_asymmetric, are_reordered = [], [], [], []
    for group in (config.get("config_groups") or {}).values():
        if not (weights := group.get("weights")):
            continue
        _setting(group, "format", [*formats, None])
        strategy = weights.get("strategy")
        size = _size("group_size", weights.get("group_size"))
        if _setting(weights, "type", ["int", "float"], "int") == "int":
            _setting(weights, "strategy", ["group", "channel", "tensor", None])
            integers.append((_setting(weights, "num_bits", [4, 8]), size))
            are_asymmetric.append(not weights.get("symmetric", True))
            are_reordered.append(weights.get("actorder") in ("group", "dynamic", True))
        elif _setting(weights, "num_bits", [4, 8]) == 8:
            by_row = (None if strategy == "tensor" else 1, size)
            blocks.append(_block(weights, "block_structure") if strategy == "block" else by_row)
    return Scheme(
        fp8_blocks=tuple(blocks),
        integers=tuple(integers),
        needs_zeros=all(are_asymmetric),
        needs_group_index=all(are_reordered),
    )


def _in_words(config: Config, overrides: Config | None, widths: list[int]) -> Scheme:
    """GPTQ's and AWQ's common settings. `overrides` has others for the layers of some names."""
    layers = [config, *(config | (own or {}) for own in (overrides or {}).values())]
    layers = [layer for layer in layers if layer is config or layer.get("bits") not in (16, 32)]
    integers = [
        (_setting(layer, "bits", widths), _size("group_size", layer.get("group_size", 128)))
        for layer in layers
    ]
    for layer in layers:
        _setting(layer, "data_type", ["int"], "int")
    is_symmetric = all(layer.get("sym") for layer in layers)
    is_auto_round = "autoround_version" in config or config["quant_method"] == "auto-round"
    is_gptqmodel = "gptqmodel" in str((config.get("meta") or {}).get("quantizer"))
    return Scheme(
        integers=tuple(dict.fromkeys(integers)),
        is_symmetric=is_symmetric,
        writer="auto-round" if is_auto_round else "gptqmodel" if is_gptqmodel else "",
    )


def _gptq(config: Config) -> Scheme:
    _setting(config, "pack_dtype", ["int32"], "int32")
    _setting(config, "is_marlin_format", [False, None])
    key = "checkpoint_format" if "checkpoint_format" in config else "format"
    return _in_words(config, config.get("dynamic"), [4, 8])._replace(
        needs_group_index=bool(config.get("desc_act")),
        has_lowered_zeros=_setting(config, key, ["gptq", "gptq_v2"], "gptq") == "gptq",
    )


def _awq(config: Config) -> Scheme:
    for key in ("version", "format"):
        _setting(config, key, ["gemm", None])
    older = {"bits": config.get("w_bit"), "group_size": config.get("q_group_size", 128)}
    symmetry = {"sym": not _setting(config, "zero_point", [True, False], True)}
    return _in_words(older | config | symmetry, config.get("dynamic"), [4])


def _auto_round(config: Config) -> Scheme:
    """It writes the tensors of GPTQ, in either form, or those of AWQ."""
    gptq, awq = "auto_round:auto_gptq", "auto_round:auto_awq"
    key = "packing_format" if "packing_format" in config else "backend"
    packing = _setting(config, key, [gptq, "auto_round", "auto_round:gptqmodel", awq], gptq)
    scheme = _in_words(config, config.get("extra_config"), [4] if packing == awq else [4, 8])
    method = "awq" if packing == awq else "gptq"
    return scheme._replace(method=method, has_lowered_zeros=packing == gptq)


_METHODS: dict[str, Callable[[Config], Scheme]] = {
    "mxfp4": lambda config: Scheme(),
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "mxfp8": _fp8,
    "modelopt": _modelopt,
    "compressed-tensors": _compressed_tensors,
    "gptq": _gptq,
    "awq": _awq,
    "auto-round": _auto_round,
}
#: With these, a layer rotates its input or adds a correction that is stored elsewhere.
_OTHER_FORMULAS = re.compile("rotation|hadamard|spinquant|^adapter$")


def scheme_of(config: Config | None) -> Scheme:
    if not config:
        return Scheme()
    method = _setting(config, "quant_method", _METHODS)
    for key, value in config.items():
        if value and _OTHER_FORMULAS.search(key):
            raise ValueError(f"halmoe does not apply the checkpoint's quantisation setting {key}")
    scheme = _METHODS[method](config)
    return scheme._replace(method=scheme.method or method)
