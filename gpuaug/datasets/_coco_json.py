"""One COCO file. msgspec builds only the fields named here, so outlines cost no memory unless asked for."""

from typing import Any

import msgspec

from gpuaug.datasets._files import Files
from gpuaug.datasets._report import BadFile
from gpuaug.datasets._text import parse_json, read_json


class Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    height: float | None = None
    width: float | None = None


class Category(msgspec.Struct, gc=False):
    id: int | str
    name: str | int
    keypoints: list[str | int] | None = None


class Attributes(msgspec.Struct, gc=False):
    rotation: float | None = 0


class Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str | None
    bbox: tuple[float, ...] | None = None
    iscrowd: int | bool | None = 0
    attributes: Attributes | list[Any] | str | None = None
    """Where CVAT keeps the clockwise degrees by which a box is turned about its centre."""
    rotation: float | None = 0
    angle: float | None = 0


class Owner(msgspec.Struct):
    image_id: int | str


class CocoFile:
    def __init__(self, path: str, files: Files) -> None:
        self.path, self._data = path, read_json(path, files.encoding)
        self.unreadable: dict[int, str] = {}
        """The faults of the annotations that `contents` replaced by ones with only their `image_id`."""

    def contents(self, *, masks: bool, keypoints: bool) -> Any:
        """The `images`, `annotations` and `categories`."""
        extras: list[Any] = [("segmentation", msgspec.Raw, msgspec.Raw(b"[]"))] if masks else []
        extras += [("keypoints", list[float] | None, None)] if keypoints else []
        annotation: Any = msgspec.defstruct("Annotation", extras, bases=(Annotation,), gc=False)
        try:
            return self._parse(_schema(annotation))
        except BadFile as error:
            # A wrong value concerns one image; a missing field shows another kind of file.
            if "$.annotations[" not in str(error) or "missing required field" in str(error):
                raise
        contents = self._parse(_schema(msgspec.Raw))
        for row, raw in enumerate(contents.annotations):
            contents.annotations[row] = self._annotation(raw, row, annotation)
        return contents

    def _annotation(self, raw: msgspec.Raw, row: int, schema: Any) -> Any:
        try:
            return msgspec.json.decode(raw, type=schema, strict=False)
        except msgspec.ValidationError as error:
            self.unreadable[row] = str(error).replace("`$.", "`")
        try:
            return schema(msgspec.json.decode(raw, type=Owner, strict=False).image_id, "")
        except msgspec.ValidationError:
            raise self.fault("annotations", row, self.unreadable[row]) from None

    def categories(self) -> list[Category]:
        return self._parse(msgspec.defstruct("Contents", [("categories", list[Category], [])])).categories

    def _parse(self, schema: Any) -> Any:
        try:
            return parse_json(self._data, schema, self.path)
        except BadFile as error:
            if not (message := str(error.__cause__ or "")):
                raise
        if "missing required field" in message and "$.annotations[" in message:
            message += "; captions and panoptic segments are not read"
        raise BadFile(self.path, None, f"not a COCO file of images and annotations: {message}")

    def fault(self, section: str, position: int, message: str) -> BadFile:
        return BadFile(self.path, None, f"{section}[{position}]: {message}")


def _schema(annotation: Any) -> Any:
    fields: list[Any] = [("images", list[Image]), ("annotations", list[annotation] | None, None)]
    return msgspec.defstruct("Contents", [*fields, ("categories", list[Category], [])])
