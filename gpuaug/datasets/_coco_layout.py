"""Which JSON files of a folder are COCO splits, and where their images are."""

import os
import re
from collections import Counter
from dataclasses import dataclass

from gpuaug.datasets._files import IMAGE_FOLDERS, LABEL_FOLDERS, Files, image_stem, stem
from gpuaug.datasets._source import WHOLE, Request, images_of_split, is_split, split_folders, split_words
from gpuaug.datasets._text import peek

_TASK = re.compile(r"(instances|person_keypoints|stuff|labels|panoptic|captions|image_info)_(.+)", re.I)
_SECTION = re.compile(r'\s*(?:/[^{]*)?\{.*?"(?:images|annotations|categories)"\s*:\s*\[', re.S)
_SAMPLED = 20
_PEEKED = 1 << 16


@dataclass(frozen=True)
class JsonFile:
    path: str
    task: str
    split: str
    family: str | None
    """The name without its split. Files that share it are splits of one dataset."""


def describe(path: str) -> JsonFile:
    folder, name = os.path.split(path)
    named = _TASK.fullmatch(stem(name))
    task, rest = (named[1].lower(), named[2]) if named else ("instances", stem(name))
    words = split_words(rest)
    if len(words) == 1:
        return JsonFile(path, task, words[0], stem(name).replace(words[0], ""))
    if os.path.basename(folder).lower() in LABEL_FOLDERS:
        folder = os.path.dirname(folder)
    if is_split(os.path.basename(folder)):
        return JsonFile(path, task, os.path.basename(folder), stem(name))
    return JsonFile(path, task, rest if named else WHOLE, None)


def json_files(folder: str, files: Files) -> list[JsonFile]:
    """The COCO files in a folder, in its annotations folder, and in the split folders of either."""
    folders = [folder, *split_folders(folder, files).values()]
    folders += [child for each in folders for name in LABEL_FOLDERS if (child := files.child(each, name))]
    folders += [child for each in folders[1:] for child in split_folders(each, files).values()]
    found = []
    for each in dict.fromkeys(folders):
        names = files[each].ending(".json")
        # A JSON file for each image is another tool's format.
        stems = {image_stem(name) for name in files[each].images} if names else set()
        for name in [name for name in names if stem(name) not in stems][:200]:
            path = os.path.join(each, name)
            if name.startswith("instances_") or name.endswith(".coco.json") or _is_coco(path):
                found.append(describe(path))
    return found


def _is_coco(path: str) -> bool:
    text = peek(path, _PEEKED)
    # A whole file of categories alone, such as Label Studio's `notes.json`, only names classes.
    only_names = os.path.getsize(path) < _PEEKED and not re.search('"(images|annotations)"', text)
    return not only_names and _SECTION.match(text) is not None


def choose_splits(found: list[JsonFile], keypoints: bool) -> dict[str, JsonFile]:
    """The files of the task that was asked for, by a name that tells them apart."""
    tasks = ["person_keypoints", "instances"] if keypoints else ["instances", "person_keypoints"]
    task = next((task for task in (*tasks, "labels") if any(file.task == task for file in found)), None)
    chosen = [file for file in found if task in (None, file.task)]
    if len(chosen) == 1:
        return {chosen[0].split: chosen[0]}
    shared = os.path.commonpath([file.path for file in chosen])
    counts = Counter(file.split for file in chosen)
    names = (f.split if f.split and counts[f.split] == 1 else None for f in chosen)
    return {name or stem(os.path.relpath(f.path, shared)): f for name, f in zip(names, chosen, strict=True)}


def root_of(path: str) -> str:
    """The dataset's top folder, above any annotations and split folders."""
    folder = os.path.dirname(path)
    for _ in range(2):
        parent, name = os.path.split(folder)
        if (name.lower() in LABEL_FOLDERS or is_split(name)) and os.access(parent, os.R_OK):
            folder = parent
    return folder


def image_folder(file: JsonFile, names: list[str], request: Request) -> str:
    """Of the usual places, the first that holds the most of a sample of the images."""
    files = request.files
    beside = os.path.dirname(file.path)
    tops = [request.images] if request.images else [beside, os.path.dirname(beside), root_of(file.path)]
    if not request.images and root_of(file.path) == beside:
        tops = [beside]
    tops += [images_of_split(top, file.split, files) for top in tops]
    tops += [child for top in tops for name in (*IMAGE_FOLDERS, "data") if (child := files.child(top, name))]
    places = list(dict.fromkeys([*(images_of_split(top, file.split, files) for top in tops), *tops]))
    # Splits often reuse file names, so a folder named after this one comes first.
    places.sort(key=lambda place: images_of_split(os.path.dirname(place), file.split, files) != place)
    sample = names[:: max(len(names) // _SAMPLED, 1)]
    best, most = request.images or beside, 0
    for place in places:
        found = sum(path is not None for path in files.find_images(sample, [place]))
        if found > most:
            best, most = place, found
        if most == len(sample):
            break
    return best
