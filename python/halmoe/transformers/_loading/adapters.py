"""Loads a PEFT adapter's folder onto its base model, whole or not at all."""

from __future__ import annotations

import re
from typing import Any

from halmoe.transformers._loading.files import Files, locate
from halmoe.transformers._loading.stored import some_of
from halmoe.transformers._targets import has_two_classes, rename_targets, renamings

_PREFIX = "base_model.model."


def accept_adapters_of_either_class(model: Any) -> None:
    """`PeftModel.from_pretrained` renames an adapter's keys by this table."""
    if has_two_classes(model):
        own = getattr(model, "_checkpoint_conversion_mapping", {})
        model._checkpoint_conversion_mapping = dict([renamings(model)[0]]) | own


def base_model_of(adapter_config: dict[str, Any]) -> str:
    name = adapter_config.get("base_model_name_or_path")
    if not name or not isinstance(name, str):
        raise ValueError(
            f"base_model_name_or_path is {name!r} in adapter_config.json. Load the base model, and "
            "then call its load_adapter"
        )
    return name


def tokenizer_source(name: str, gguf_file: str | None) -> dict[str, str]:
    """`AutoTokenizer`'s arguments. An adapter that has no tokenizer uses its base model's."""
    folder, gguf = locate(name, gguf_file)
    files = Files(folder, {})
    peft = files.read_json("adapter_config.json") if folder == name else None
    if peft is not None and files.find(gguf or "tokenizer_config.json") is None:
        folder, gguf = locate(base_model_of(peft), gguf_file)
    return {"pretrained_model_name_or_path": folder} | ({"gguf_file": gguf} if gguf else {})


def _take_vocabulary(model: Any, weights: dict[str, Any]) -> None:
    """Tokens may have been added for tuning. PEFT then stores the embedding and the head whole."""
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    unwrapped = {re.sub(r"\.(token_adapter|base_layer)\b", "", k): w for k, w in weights.items()}
    keys = [f"{name}.weight" for name, module in model.named_modules() if module in layers]
    # Were either missing, its new rows would stay random.
    if keys and all(key in unwrapped for key in keys):
        size = len(unwrapped[keys[0]])
        if size != model.config.get_text_config().vocab_size:
            model.resize_token_embeddings(size, mean_resizing=False)


def load_adapter(model: Any, files: Files, name: str) -> None:
    import peft

    config = peft.PeftConfig.from_pretrained(files.name, **files.hub_options)
    rename_targets(config, model)
    stored = peft.load_peft_weights(files.name, device="cpu", **files.hub_options)
    to_ours = renamings(model)[0]
    weights = {
        re.sub(*to_ours, key.removeprefix(_PREFIX)): weight.clone()
        for key, weight in stored.items()
    }
    _take_vocabulary(model, weights)
    peft.inject_adapter_in_model(config, model, name)
    model._hf_peft_config_loaded = True  # transformers' own adapter methods look for this.
    report: Any = peft.set_peft_model_state_dict(model, weights, name)
    # A tied head shares the embedding's trained tokens, which PEFT loads only there.
    tied = [path for path, m in model.named_modules() if getattr(m, "tied_adapter", None)]
    shared = tuple(f"{path}.trainable_tokens_" for path in tied)
    unused, missing = (
        [key for key in keys if not key.startswith(shared)]
        for keys in (report.unexpected_keys, report.missing_keys)
    )
    # Beside an embedding that is among `modules_to_save`, PEFT stores a copy that it never reads.
    if unused := [key for key in unused if ".modules_to_save." not in key]:
        raise ValueError(f"the model has no place for the adapter's {some_of(unused)}")
    if missing := [key for key in missing if name in key.split(".")]:
        raise ValueError(f"the adapter lacks {some_of(missing)}")
    model.eval()
