"""YOLO's dataset description. It is read as nodes, so `no` and `010` stay names and nothing is built."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from gpuaug.datasets._files import Files
from gpuaug.datasets._report import BadFile, quoted
from gpuaug.datasets._source import is_split
from gpuaug.datasets._text import class_name, line_at
from gpuaug.datasets._yolo_rows import whole_number

MAX_YAML_BYTES = 2 << 20
_MAX_VALUES, _MAX_DEPTH = 250_000, 100


@dataclass
class Description:
    """What a YAML, a `.data` file or a list of names says about the label files."""

    path: str
    root: str = ""
    splits: dict[str, list[tuple[int, str]]] = field(default_factory=dict)
    """Each split's folders and list files, with their lines."""
    names: list[str] | None = None
    names_file: str | None = None
    count: int | None = None
    """The number of classes, where it is declared."""
    keypoint_shape: tuple[int, int] = (0, 0)
    mirror_order: tuple[int, ...] = ()
    ids: tuple[int, ...] = ()
    """Those of the names, ascending, where they have gaps."""
    from_roboflow: bool = False

    @property
    def has_one_split(self) -> bool:
        """Whether all the splits, if there are several, name the same images."""
        return len({tuple(entry for _, entry in entries) for entries in self.splits.values()}) == 1

    def fail(self, node: Any, message: str) -> NoReturn:
        raise BadFile(self.path, node.start_mark.line + 1, message)

    def text(self, node: Any, what: str) -> str:
        if node.id != "scalar":
            self.fail(node, f"{what} must be a single value")
        return node.value

    def whole(self, node: Any, what: str) -> int:
        text = self.text(node, what)
        try:
            return whole_number(text)
        except ValueError as error:
            self.fail(node, f"{what}: {error}")


def read_description(path: str, files: Files, keypoints: bool = False) -> Description:
    description = Description(path)
    top = _compose(path, files.text(path, MAX_YAML_BYTES))
    if top is None or top.id != "mapping":
        raise BadFile(path, None, "not a YOLO dataset: expected the keys train, val and names")
    entries: dict[str, Any] = {}
    for key, value in top.value:
        name = description.text(key, "a key").strip().lower()
        if name in entries:
            description.fail(key, f"{quoted(name)} is given twice")
        entries[name] = value
    entries = {name: node for name, node in entries.items() if node.value and not node.tag.endswith(":null")}

    description.from_roboflow = "roboflow" in entries
    if "path" in entries:
        description.root = description.text(entries["path"], "path").strip()
    for name in filter(is_split, entries):
        nodes = entries[name].value if entries[name].id == "sequence" else [entries[name]]
        description.splits[name] = [(n.start_mark.line + 1, description.text(n, name).strip()) for n in nodes]
    if not description.splits:
        raise BadFile(path, None, "not a YOLO dataset: it has none of the keys train, val and test")
    if "nc" in entries:
        description.count = description.whole(entries["nc"], "nc")
    if "kpt_shape" in entries:
        shape = entries["kpt_shape"]
        if shape.id != "sequence" or len(shape.value) != 2:
            description.fail(shape, "kpt_shape must be [keypoints, values for each]")
        points, width = (description.whole(node, "kpt_shape") for node in shape.value)
        if width not in (2, 3):
            description.fail(shape, "kpt_shape must give each keypoint 2 or 3 values")
        description.keypoint_shape = points, width
        if keypoints and (flips := entries.get("flip_idx")):
            order = [description.whole(node, "flip_idx") for node in flips.value if flips.id == "sequence"]
            if sorted(order) != [*range(points)] or [order[other] for other in order] != sorted(order):
                description.fail(flips, f"flip_idx does not swap {points} keypoints in pairs")
            description.mirror_order = tuple(order)
    if names := entries.get("names"):
        if names.id == "scalar":
            description.names_file = names.value
        else:
            description.names = _names(description, names)
            if description.count not in (None, len(description.names)):
                description.fail(
                    entries["nc"], f"nc is {description.count}, but there are {len(names.value)} names"
                )
    return description


def _compose(path: str, text: str) -> Any:
    import yaml

    text = text.expandtabs(2)
    try:
        loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
        _check_extent(path, yaml.parse(text, loader))
        return yaml.compose(text, loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise BadFile(path, line, f"not valid YAML: {error.problem}") from error
    except yaml.reader.ReaderError as error:
        raise BadFile(path, line_at(text, error.position), f"not valid YAML: {error.reason}") from error
    except BadFile:
        raise
    except (ValueError, OverflowError) as error:
        # PyYAML lets these through for an escape such as \Uffffffff.
        raise BadFile(path, None, f"not valid YAML: {error}") from error


def _check_extent(path: str, events: Iterable[Any]) -> None:
    """Before any node is built. libyaml would run out of stack on a deep file."""
    count, open_nodes, sizes = 0, [], dict[str, int]()
    for event in events:
        kind, anchor = type(event).__name__, getattr(event, "anchor", "")
        count += sizes.get(anchor, 1) if kind == "AliasEvent" else 1
        if kind.endswith("StartEvent"):
            open_nodes.append((anchor, count))
            sizes[anchor] = _MAX_VALUES  # for an alias that refers to itself
        elif kind.endswith("EndEvent"):
            anchor, before = open_nodes.pop()
            sizes[anchor] = count - before
        if len(open_nodes) > _MAX_DEPTH:
            raise BadFile(path, None, "its YAML is nested too deeply")
        if count > _MAX_VALUES:
            raise BadFile(path, None, f"its YAML and aliases expand past the limit of {_MAX_VALUES:,} values")


def _names(description: Description, names: Any) -> list[str]:
    nodes = names.value
    if names.id == "mapping":
        by_id = {description.whole(key, "a class id"): value for key, value in names.value}
        if len(by_id) < len(nodes):
            description.fail(names, "a class id is given twice")
        description.ids = tuple(sorted(by_id)) if max(by_id) >= len(by_id) else ()
        nodes = [by_id[label] for label in sorted(by_id)]
    found = []
    for node in nodes:
        text = description.text(node, "a class name")
        try:
            found.append(class_name(text))
        except ValueError as error:
            description.fail(node, str(error))
    return found
