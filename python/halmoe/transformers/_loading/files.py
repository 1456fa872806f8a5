"""Finds a model's files, in a folder or on the Hub."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)
#: The end of the name of each part of a split GGUF file.
GGUF_PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
_LFS_POINTER = b"version https://git-lfs"


def _only_gguf_model(folder: Path) -> str | None:
    """None if the folder has no GGUF file, or has weights that transformers would take."""
    names = sorted(path.name for path in folder.iterdir())
    if any(name.endswith((".safetensors", ".bin")) for name in names):
        return None
    # An mmproj file is the vision tower that llama.cpp keeps beside a model.
    files = [name for name in names if name.endswith(".gguf") and "mmproj" not in name]
    models = {GGUF_PART.sub("", name): name for name in reversed(files)}
    if len(models) > 1:
        choices = ", ".join(sorted(models.values()))
        raise ValueError(f"{folder} holds several GGUF models, so name one of {choices}")
    return next(iter(models.values()), None)


def locate(
    name: str | os.PathLike[str], gguf_file: str | None = None, subfolder: str = ""
) -> tuple[str, str | None]:
    """The folder or repository and the GGUF file, if any, as transformers' loaders take them."""
    name = os.fspath(name)
    if os.path.isdir(name):
        folder = Path(name, subfolder)
        if gguf_file is None and folder.is_dir():
            return name, _only_gguf_model(folder)
    elif name.endswith(".gguf"):
        if gguf_file is not None:
            raise ValueError(f"name is the GGUF file {name}, so gguf_file must be left out")
        if os.path.isfile(name):
            return os.path.dirname(name) or ".", os.path.basename(name)
        repository, _, file = name.rpartition(":")
        if repository:
            return repository, file
        if name.count("/") != 1 or os.path.isdir(os.path.dirname(name)):  # Or else a repository.
            raise FileNotFoundError(f"from_pretrained: there is no file {name}")
    return name, None if gguf_file is None else os.fspath(gguf_file)


def start_of(path: str) -> bytes:
    """The first bytes of a file, which must not be the stub that a clone leaves in its place."""
    with open(path, "rb") as file:
        start = file.read(len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise ValueError(f"{path} is a Git LFS pointer, and not the file: run `git lfs pull`")
    return start


class Files:
    def __init__(self, name: str | os.PathLike[str], options: dict[str, Any]) -> None:
        """Takes the options that say where to look out of `options`."""
        self.name = os.fspath(name)
        self.hub_options = {key: options.pop(key) for key in _HUB_OPTIONS if key in options}

    def options_for_another(self) -> dict[str, Any]:
        own = ("revision", "subfolder")
        return {key: value for key, value in self.hub_options.items() if key not in own}

    def find(self, file: str) -> str | None:
        if os.path.isabs(file):
            return file if os.path.isfile(file) else None
        return cached_file(
            self.name, file, _raise_exceptions_for_missing_entries=False, **self.hub_options
        )

    def path(self, file: str) -> str:
        if (found := self.find(file)) is None:
            raise FileNotFoundError(f"from_pretrained: {self.name} has no file {file}")
        return found

    def read_json(self, file: str) -> dict[str, Any] | None:
        """None if there is no such file."""
        if (path := self.find(file)) is None:
            return None
        start_of(path)
        try:
            content = json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"{file} is not JSON: {error}") from None
        if not isinstance(content, dict):
            raise ValueError(f"{file} holds a {type(content).__name__}, but must hold an object")
        return content
