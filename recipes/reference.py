"""Keep docs/reference.md true to the code, and give the site the whole docstrings.

    python -m recipes.reference

The page has a line for each name, with its call and the first sentence of its docstring. To add a
name, write - `NAME` under a heading and run this. MkDocs calls `on_page_markdown`, as a hook.
"""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

PAGE = Path(__file__).resolve().parents[1] / "docs/reference.md"
ENTRY = re.compile(r"(?m)^- `([\w.]+).*")


def refreshed(text: str) -> str:
    return ENTRY.sub(lambda entry: _line(entry[1]), text)


def on_page_markdown(markdown: str, page, **_) -> str:
    def in_full(entry: re.Match) -> str:
        is_member = inspect.isclass(_named(entry[1].rpartition(".")[0]))  # Its class shows it.
        return "" if is_member else f"::: lowrank_dpm.{entry[1]}\n"

    return ENTRY.sub(in_full, markdown) if page.file.src_uri == PAGE.name else markdown


def _named(name: str):
    return resolve_name(f"lowrank_dpm.{name}".rstrip("."))


def _line(name: str) -> str:
    named = _named(name)
    purpose = re.split(r"(?<!et al)(?<! )\.\s", inspect.getdoc(named) + " ")[0]
    return f"- `{name}{_call(named)}`: {' '.join(purpose.split())}."


def _call(named) -> str:
    """Nothing for the classes that a program is given, rather than makes."""
    if inspect.isclass(named) and "Args:" not in named.__doc__:
        return ""
    parameters = inspect.signature(named).parameters.values()
    bare = [_bare(each) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def _bare(parameter: inspect.Parameter) -> inspect.Parameter:
    """Without its type, and with its default only if that prints the same in every process."""
    default = parameter.default
    is_plain = default is parameter.empty or isinstance(default, str | int | float | tuple | None)
    return parameter.replace(annotation=parameter.empty, default=default if is_plain else ...)


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text("utf-8")), "utf-8")
