"""Writes the Python pages of the API reference into the folder that its argument names.

pdoc renders them. This chooses what they show, and fails where a public name has no docstring,
where Markdown would hide a line, where a page holds a private name, and on any warning from pdoc.
"""

import html
import importlib
import inspect
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from pdoc import doc, render

MODULES = ("halmoe", "halmoe.torch", "halmoe.transformers")
#: The special methods that have a meaning of their own here. pdoc hides them unless it is told.
OPERATORS = ("__call__", "__getitem__")
PRIVATE_NAME = re.compile(r"\b_[A-Za-z]\w*")
#: Markdown takes a line such as "[T, D]: the tokens" for a link's definition, and does not show it.
LINK_DEFINITION = re.compile(r"^ {0,3}\[.+\]:", re.MULTILINE)


def stand_in_for_native() -> Any:
    """What the package reads from its compiled module on import, so that no kernel is built."""
    bases = {name: type(f"_{name}", (), {}) for name in ("PackedWeights", "QuantizedBase")}
    return SimpleNamespace(version="", **bases)


def load(name: str) -> doc.Module:
    module = importlib.import_module(name)
    # pdoc reads the module's dictionary, which lacks the names that are imported on first use.
    vars(module).update({public: getattr(module, public) for public in module.__all__})
    for value in vars(module).values():
        # Some classes name the package as their module, for pickles. pdoc needs the true one, to
        # read their source and annotations.
        if inspect.isclass(value) and value.__module__ == name:
            value.__module__ = getattr(value.__init__, "__module__", name)
    return doc.Module(module)


def describe_version(package: doc.Module) -> None:
    """pdoc loses the docstring of an imported variable, and would show the stand-in's value."""
    version: Any = package.members["__version__"]
    version.docstring = doc.Module.from_name("halmoe._settings").members["__version__"].docstring
    version.default_value = doc.empty


def is_public(member: doc.Doc[Any]) -> bool:
    if member.name == "__init__":
        # A constructor that takes private arguments, as Plan's does, is not for callers.
        return not any(name.startswith("_") for name in member.signature.parameters)
    return not member.name.startswith("_") or member.name in (*OPERATORS, "__version__")


def public_items(item: doc.Doc[Any]) -> Iterator[doc.Doc[Any]]:
    yield item
    if isinstance(item, doc.Namespace):
        for member in filter(is_public, item.own_members):
            yield from public_items(member)


def lacks_docstring(item: doc.Doc[Any]) -> bool:
    if item.name == "__init__":
        return False  # The class's docstring describes its arguments.
    # pdoc falls back on an inherited docstring, such as Python's own for __call__.
    return not (item.docstring if isinstance(item, doc.Variable) else item.obj.__doc__)


def without_type_variables(signature: inspect.Signature) -> inspect.Signature:
    def shown(annotation: Any) -> Any:
        return annotation.__bound__ if isinstance(annotation, TypeVar) else annotation

    parameters = [p.replace(annotation=shown(p.annotation)) for p in signature.parameters.values()]
    return signature.replace(
        parameters=parameters, return_annotation=shown(signature.return_annotation)
    )


def adapt(item: doc.Doc[Any]) -> None:
    """Shows operators, and hides private constructors, base classes and type variables."""
    if isinstance(item, doc.Class):
        item.bases = [base for base in item.bases if not PRIVATE_NAME.search(base[2])]
        for member in item.own_members:
            if not is_public(member):
                member.docstring = "@private"
    elif isinstance(item, doc.Function):
        item.signature = without_type_variables(item.signature)
        if item.name == "__init__":
            item.docstring = ""
        elif item.name in OPERATORS:
            item.docstring += " @public"


def private_names_in(page: str) -> set[str]:
    text = re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", page, flags=re.DOTALL)
    return set(PRIVATE_NAME.findall(html.unescape(text)))


def main(folder: Path) -> None:
    sys.modules["halmoe._native"] = stand_in_for_native()
    # Imported first, so that the warnings of PyTorch and transformers are not taken for pdoc's.
    modules = {name: load(name) for name in MODULES}
    warnings.simplefilter("error")
    render.configure(docformat="markdown", show_source=False, search=False)

    describe_version(modules["halmoe"])
    items = [item for module in modules.values() for item in public_items(module)]
    faults = [f"{item.fullname} has no docstring" for item in items if lacks_docstring(item)]
    for item in items:
        if hidden := LINK_DEFINITION.search(item.docstring):
            faults.append(f"Markdown hides the line of {item.fullname} that starts {hidden[0]!r}")
        adapt(item)
    for name, module in modules.items():
        page = render.html_module(module, modules)
        faults += [f"{name}'s page shows {private}" for private in sorted(private_names_in(page))]
        path = folder / f"{name.replace('.', '/')}.html"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
