"""Judges whether a file for many images, of whichever format, holds their labels."""

import os
import re
from collections.abc import Callable

from gpuaug.datasets._files import image_stem, is_image, stem
from gpuaug.datasets._source import spaced, split_words
from gpuaug.datasets._text import peek, rows

_LABEL_WORDS = re.compile("annotation|label|bbox|xmin|category_id|regions|encodedpixels", re.I)
_LABEL_COLUMN = re.compile(
    r"(^|[,;\t|])\W*(labels?|class\w*|category\w*|target|tags|x_?min|bbox)\W*($|[,;\t|:])", re.I | re.M
)
_CONTAINER = re.compile(r"(?<![a-z])(images?|imgs?|part|batch)(?![a-z])")
_TABLE_BYTES = 4 << 20
_SAMPLED_ROWS = 400


def weigh(path: str, among_labels: bool, folder_of: Callable[[str], str | None]) -> bool | None:
    """`None` if the file holds no labels, and otherwise whether it overrules the folders' names.

    `folder_of` finds an image by its name without the extension.
    """
    name = os.path.basename(path).lower()
    if name.endswith((".xlsx", ".xls", ".ods", ".parquet", ".mat")):
        found = among_labels or _LABEL_WORDS.search(name) or split_words(stem(name))
        return among_labels if found else None
    if name.endswith((".csv", ".tsv", ".txt", ".jsonl")) and (named := _named_rows(path, folder_of)):
        return not name.endswith(".txt") and _overrules_folders(named, peek(path, 512))
    if name.endswith(".txt"):
        return True if among_labels else None
    text = peek(path)
    # An empty one is what a failed export leaves.
    if among_labels or not text.strip() or _LABEL_WORDS.search(name + text):
        return among_labels
    return None


def _named_rows(path: str, folder_of: Callable[[str], str | None]) -> list[tuple[str, list[str]]]:
    """Of a sample of rows, those that say something of an image, each with the name of its folder."""
    lines = [row for _, row in rows(peek(path, _TABLE_BYTES))]
    sample = lines[:: len(lines) // _SAMPLED_ROWS + 1]
    named, certain = [], False
    for row in sample:
        cells = [cell.strip(' "') for cell in re.split(r"[,;\t|]", row)]
        if not any(map(is_image, cells)) or path.lower().endswith(".jsonl"):
            words = re.findall(r'[^\s,{}"]+', row)
            cells = words if len(cells) == 1 or any(map(is_image, words)) else cells
        # A bare number may be anything, unless it leads a row of a CSV file.
        ids = [cell for cell in cells[1:] if not cell.isdecimal()]
        bare = [] if path.lower().endswith(".txt") else [*cells[:1], *ids]
        for cell in (*filter(is_image, cells), *bare) if len(cells) > 1 else ():
            above, _, name = cell.replace("\\", "/").rpartition("/")
            if folder := folder_of(image_stem(name)):
                named.append((os.path.basename(above or folder), cells))
                certain |= not name.isdecimal() and (is_image(name) or cell is cells[0])
                break
    return named if certain or 2 * len(named) >= len(sample) else []


def _overrules_folders(named: list[tuple[str, list[str]]], start: str) -> bool:
    """Whether a table shows that its images' folders are not their classes. A list of credits does not."""
    folders = {spaced(folder).lower() for folder, _ in named}
    if all(split_words(folder) or _CONTAINER.search(folder) for folder in folders):
        return True
    return _LABEL_COLUMN.search(start) is not None and _cuts_across_folders(named)


def _cuts_across_folders(named: list[tuple[str, list[str]]]) -> bool:
    """Whether a table covers several folders, and none of its columns merely repeats them."""
    folders = [folder for folder, _ in named]
    count = len(set(folders))
    columns = zip(*(cells for _, cells in named), strict=False)
    return count > 1 and not any(
        len(set(column)) == count == len(set(zip(folders, column, strict=True)))
        and (count < len(folders) or list(column) == folders)
        for column in columns
    )
