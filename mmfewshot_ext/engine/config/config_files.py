"""What a merged config no longer shows: which file set a key, and in what order."""

import ast
import functools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
from mmengine.config import Config

LENGTHS = ("max_epochs", "max_iters")


def source_files(cfg: Config) -> dict[Path, list[ast.stmt]]:
    """The statements of a config's file and of its bases, in the order that they take effect."""
    # mmengine's `text` is those files one after another, each under a line with its path.
    lines = [*(cfg.text or "").splitlines(), cfg.filename or ""]
    paths = [Path(line) for line in lines if line.endswith((".py", ".json", ".yml", ".yaml"))]
    paths = [path.resolve() for path in paths if path.is_absolute() or str(path) == cfg.filename]
    return {path: _statements(path) for path in dict.fromkeys(paths) if path.is_file()}


def _statements(path: Path) -> list[ast.stmt]:
    if path.suffix == ".py":
        return _python_statements(path.read_bytes())
    # The same in Python, as far as the names and the order of the keys go.
    text, references = path.read_text("utf-8"), r"\{\{\s*(_base_\.\w+)?[^{}]*\}\}"
    values = yaml.safe_load(re.sub(references, "0", text.expandtabs(1)))
    lines = [f"{k} = {json.dumps(v, default=str)}" for k, v in values.items() if k.isidentifier()]
    return ast.parse("\n".join([*lines, *re.findall(references, text)])).body


@functools.lru_cache(maxsize=256)
def _python_statements(source: bytes) -> list[ast.stmt]:
    """Several checks go through the same files, and none changes what it is given."""
    return ast.parse(source).body


def inherits_by_name(path: Path) -> bool:
    """Whether a Python config sets ``_base_``, as those that use ``read_base`` do not."""
    return path.suffix == ".py" and "_base_" in names(_statements(path), ast.Store)


def imported_names(cfg: Config) -> set[str]:
    """What a config's files have imported, which mmengine would keep among its keys."""
    return {
        alias.asname or alias.name
        for statements in source_files(cfg).values()
        for statement in statements
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
    }


def is_dump(statements: Sequence[ast.stmt]) -> bool:
    """Whether a tool wrote this file into a work folder, with all its bases merged into it."""
    keys = names(statements, ast.Store)
    return {"launcher", "work_dir"} <= keys and "_base_" not in keys


def is_dumped_file(path: Path) -> bool:
    return path.is_file() and is_dump(_statements(path))


def names(statements: Sequence[ast.stmt], context: type[ast.expr_context]) -> set[str]:
    """The variables, its own or ``_base_``'s, that some code reads (``ast.Load``) or sets."""
    found = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, context):
            found.add(node.id)
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, context):
            of_base = getattr(node.value, "id", None) == "_base_"
            found.update(_keys_set_by(node, any_context=True) if of_base else ())
    return found


def keep_later_length(cfg: Config, changed: Sequence[str] = ()) -> None:
    """If ``train_cfg`` has both lengths, clear the one that was set earlier.

    A dumped config has its keys in alphabetical order, so there ``max_iters`` is the later.

    Args:
        cfg: Changed in place.
        changed: The dotted keys that were set after the files were read, in order.
    """
    loop = cfg.get("train_cfg") or {}
    if not all(loop.get(key) for key in LENGTHS):
        return
    in_files = [
        key
        for statements in source_files(cfg).values()
        for statement in statements
        if "train_cfg" in names([statement], ast.Store) | names([statement], ast.Load)
        for key in _keys_in_order(statement)
    ]
    # A length that no statement shows came from a variable, in a file of the user's.
    order = [*in_files, *(key for key in loop if key not in in_files)]
    order += [key.removeprefix("train_cfg.") for key in changed]
    later = [key for key in order if key in LENGTHS][-1]
    loop.update(dict.fromkeys(set(LENGTHS) - {later}))


def _keys_in_order(statement: ast.stmt) -> list[str]:
    nodes = [node for node in ast.walk(statement) if isinstance(node, ast.expr | ast.keyword)]
    nodes.sort(key=lambda node: (node.lineno, node.col_offset))
    return [key for node in nodes for key in _keys_set_by(node)]


def _keys_set_by(node: ast.AST, any_context: bool = False) -> Iterator[str]:
    """The keys in ``dict(key=…)``, ``{"key": …}``, ``x.key = …`` and ``x["key"] = …``."""
    stores = any_context or isinstance(getattr(node, "ctx", None), ast.Store)
    if isinstance(node, ast.keyword) and node.arg:
        yield node.arg
    elif isinstance(node, ast.Dict):
        yield from (str(key.value) for key in node.keys if isinstance(key, ast.Constant))
    elif isinstance(node, ast.Attribute) and stores:
        yield node.attr
    elif isinstance(node, ast.Subscript) and stores and isinstance(node.slice, ast.Constant):
        yield str(node.slice.value)
