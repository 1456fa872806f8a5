# The extension is private and positional. The modules beside it carry the types.
from typing import Any

def __getattr__(name: str) -> Any: ...
