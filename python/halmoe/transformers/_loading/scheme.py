"""Reads a checkpoint's `quantization_config`, and refuses the settings that halmoe lacks."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

Config = dict[str, Any]


class Scheme(NamedTuple):
    """What the tensors cannot say for themselves. Their names and dtypes give the layout."""

    method: str | None = None
    #: The (rows, columns) that an FP8 scale may cover. None is a whole axis.
    fp8_blocks: tuple[tuple[int | None, int | None], ...] = ()
    #: The columns that an int4 scale may cover. None is a whole row.
    group_sizes: tuple[int | None, ...] = ()
    needs_zeros: bool = False
    needs_group_index: bool = False
    #: What to add to a stored zero point.
    zero_offset: int = 0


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
    return Scheme(fp8_blocks=(_MXFP8,) if config["quant_method"] == "mxfp8" else _BY_ROW_OR_TENSOR)


def _modelopt(config: Config) -> Scheme:
    nvfp4 = ["nvfp4", "w4a16_nvfp4"]
    fp8 = ["fp8", "fp8_per_channel_per_token", "mxfp8"]
    _setting(config, "quant_algo", [*nvfp4, *fp8, "mixed_precision"])
    for layer in (config.get("quantized_layers") or {}).values():
        _setting(layer, "quant_algo", nvfp4 + fp8)
    return Scheme(fp8_blocks=(*_BY_ROW_OR_TENSOR, _MXFP8))


def _compressed_tensors(config: Config) -> Scheme:
    formats = ["pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized"]
    formats += ["float-quantized", "naive-quantized", "mxfp8-quantized", "mixed-precision"]
    _setting(config, "format", formats)
    _setting(config.get("sparsity_config") or {}, "format", ["dense"], "dense")
    if (config.get("transform_config") or {}).get("config_groups"):
        raise ValueError("the checkpoint's transform_config rotates activations; halmoe does not")
    blocks, sizes, are_asymmetric, are_reordered = [], [], [], []
    for group in (config.get("config_groups") or {}).values():
        if not (weights := group.get("weights")):
            continue
        strategy = weights.get("strategy")
        size = _size("group_size", weights.get("group_size"))
        if _setting(weights, "type", ["int", "float"], "int") == "int":
            _setting(weights, "num_bits", [4])
            _setting(weights, "strategy", ["group", "channel", None])
            sizes.append(size)
            are_asymmetric.append(not weights.get("symmetric", True))
            are_reordered.append(weights.get("actorder") in ("group", "dynamic", True))
        elif _setting(weights, "num_bits", [4, 8]) == 8:
            by_row = (None if strategy == "tensor" else 1, size)
            blocks.append(_block(weights, "block_structure") if strategy == "block" else by_row)
    return Scheme(
        fp8_blocks=tuple(blocks),
        group_sizes=tuple(sizes),
        needs_zeros=all(are_asymmetric),
        needs_group_index=all(are_reordered),
    )


def _gptq(config: Config) -> Scheme:
    _setting(config, "bits", [4])
    _setting(config, "pack_dtype", ["int32"], "int32")
    _setting(config, "is_marlin_format", [False, None])
    key = "checkpoint_format" if "checkpoint_format" in config else "format"
    version = _setting(config, key, ["gptq", "gptq_v2"], "gptq")
    # "dynamic" overrides settings for the layers that match a pattern.
    overrides = [layer for layer in (config.get("dynamic") or {}).values() if layer]
    for layer in overrides:
        _setting(layer, "bits", [4], 4)
    return Scheme(
        group_sizes=tuple(
            _size("group_size", part["group_size"])
            for part in ({"group_size": 128} | config, *overrides)
            if "group_size" in part
        ),
        needs_group_index=bool(config.get("desc_act")),
        zero_offset=1 if version == "gptq" else 0,
    )


def _awq(config: Config) -> Scheme:
    _setting(config, "bits", [4], config.get("w_bit"))
    _setting(config, "zero_point", [True], True)
    for key in ("version", "format"):
        _setting(config, key, ["gemm", None])
    size = config.get("group_size", config.get("q_group_size", 128))
    return Scheme(group_sizes=(_size("group_size", size),))


_METHODS: dict[str, Callable[[Config], Scheme]] = {
    "mxfp4": lambda config: Scheme(),
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "mxfp8": _fp8,
    "modelopt": _modelopt,
    "compressed-tensors": _compressed_tensors,
    "gptq": _gptq,
    "awq": _awq,
}


def scheme_of(config: Config | None) -> Scheme:
    if not config:
        return Scheme()
    method = _setting(config, "quant_method", _METHODS)
    return _METHODS[method](config)._replace(method=method)
