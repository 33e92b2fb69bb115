"""Reading and writing YAML: bounded in size, strict on repeated keys, and free of surprises."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from dmsense_mpi import limits
from dmsense_mpi.errors import InputError, reading

_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    """Knows numbers and null only. `8e-6` is a number; `no`, `007` and `1:30` stay text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise InputError(f"line {line}: the key '{key.value}' is repeated")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.CSafeDumper):
    """Quotes whatever text either `_Loader` or a YAML 1.1 reader would take for a number."""


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "merge": r"<<",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
}.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG + _kind, re.compile(f"^(?:{_pattern})$"), None)


def read_yaml(path: Path) -> Any:
    """The one document in a YAML file."""
    with reading(path, "YAML"):
        limits.require_file_size(path.stat().st_size, limits.YAML_BYTES)
        return parse_yaml(path.read_bytes())


def parse_yaml(text: str | bytes) -> Any:
    """The one document in a YAML text."""
    try:
        _require_limits(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        if "cannot start any token" in cause:
            cause += ". Indent with spaces, not tabs, and quote text that starts with @, % or `."
        if "did not find expected key" in cause:
            cause += ". Check the indentation, and quote text that starts with { or [."
        raise InputError(f"{where}not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"not UTF-8 text ({error.reason}). Save it as UTF-8.") from None


def format_yaml(document: Any, compact: bool = False) -> str:
    """A document as YAML; `compact` puts each innermost list or mapping on one line."""
    style = None if compact else False
    return yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=style
    )


def _require_limits(text: str | bytes) -> None:
    """Measure the document as if its aliases were written out, without building it."""
    values = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # the values and the depth under each
    open_nodes: list[tuple[str | None, int]] = []  # each one's anchor, and the values before it
    depths = [0]  # the greatest depth so far under each open node
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
            depths.append(0)
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = open_nodes.pop(), depths.pop() + 1
            anchors[anchor] = values - before, depth
            depths[-1] = max(depths[-1], depth)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_nodes):
                raise InputError(f"the alias *{event.anchor} contains itself")
            size, depth = anchors.get(event.anchor, (1, 0))
            values, depths[-1] = values + size, max(depths[-1], depth)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        if len(open_nodes) + depths[-1] > limits.YAML_DEPTH:
            raise InputError(f"nested deeper than the limit of {limits.YAML_DEPTH} levels")
        if values > limits.YAML_VALUES:
            raise InputError(f"holds more than the limit of {limits.YAML_VALUES:,} values")
