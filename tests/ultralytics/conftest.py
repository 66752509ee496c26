import importlib.util

import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks.ultralytics import setting

collect_ignore_glob = [] if importlib.util.find_spec("ultralytics") else ["test_*.py"]

SIZE = (96, 72)


def row_of(task, label, corners):
    box, points = setting.relative_box(corners, SIZE), corners / SIZE
    if task == "pose":
        return [label, *box, *np.column_stack([points, np.full(4, 2)]).ravel()]
    return [label, *(box if task == "detect" else points.ravel())]


@pytest.fixture(scope="session")
def descriptions(tmp_path_factory):
    """For each task, the `data.yaml` of 32 black pictures with a few slanted white bars."""
    root, rng, scenes = tmp_path_factory.mktemp("ultralytics"), np.random.default_rng(0), []
    setting.go_offline(root)
    for number in range(32):
        image, bars = Image.new("RGB", SIZE), []
        for x in (18, 48, 78)[: number % 3 + 1]:
            cos, sin = np.cos(angle := rng.uniform(0, np.pi)), np.sin(angle)
            half = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (rng.uniform(9, 13), 6)
            bars.append((x, rng.uniform(18, 54)) + half @ [[cos, sin], [-sin, cos]])
            ImageDraw.Draw(image).polygon((bars[-1] - 0.5).ravel().tolist(), "white")
        image.save(path := root / f"{number}.jpg", quality=95)
        scenes.append((path, bars))
    found = {}
    for task in setting.TRAINERS:
        samples = [(path, [row_of(task, n % 2, bar) for n, bar in enumerate(bars)]) for path, bars in scenes]
        pose = {"kpt_shape": [4, 3], "flip_idx": [1, 0, 3, 2]} if task == "pose" else {}
        found[task] = setting.write_dataset(root / task, {"train": samples, "val": samples[:3]}, nc=2, **pose)
    return found
