"""Finds a model's files, in a folder or on the Hub."""

from __future__ import annotations

import json
import os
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


class Files:
    def __init__(self, name: str | os.PathLike[str], options: dict[str, Any]) -> None:
        """Takes the options that say where to look out of `options`."""
        self.name = os.fspath(name)
        self.hub_options = {key: options.pop(key) for key in _HUB_OPTIONS if key in options}

    def of_another(self, name: str) -> Files:
        own = ("revision", "subfolder")
        return Files(name, {key: v for key, v in self.hub_options.items() if key not in own})

    def find(self, file: str) -> str | None:
        return cached_file(
            self.name, file, _raise_exceptions_for_missing_entries=False, **self.hub_options
        )

    def path(self, file: str) -> str:
        found = file if os.path.isabs(file) and os.path.isfile(file) else self.find(file)
        if found is None:
            raise FileNotFoundError(f"from_pretrained: {self.name} has no file {file}")
        return found

    def read_json(self, file: str) -> dict[str, Any] | None:
        """None if there is no such file."""
        if (path := self.find(file)) is None:
            return None
        try:
            content = json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"{file} is not JSON: {error}") from None
        if not isinstance(content, dict):
            raise ValueError(f"{file} holds a {type(content).__name__}, but must hold an object")
        return content
