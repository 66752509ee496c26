"""The manual's snippets run, and its links lead somewhere."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuaug.bench.synthetic import write_synthetic_set

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]

RUNNER = """
import re, sys, warnings
from pathlib import Path
import gpuaug
warnings.simplefilter("error", gpuaug.GpuaugWarning)
for page in sys.argv[1:]:
    text, namespace = Path(page).read_text(), {"__name__": "__main__"}
    for block in re.finditer(r"^```python\\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile("\\n" * text.count("\\n", 0, block.start(1)) + block[1], page, "exec"), namespace)
        print("ran a snippet")
"""


def test_snippets_run(tmp_path):
    for needed in ("lightning", "accelerate"):
        pytest.importorskip(needed)
    voc = tmp_path / "VOCdevkit/VOC2007"
    write_synthetic_set(voc, 6)
    photos = sorted(voc.glob("JPEGImages/*"))
    (voc / "ImageSets/Main").mkdir(parents=True)
    for split, chosen in (("train", photos[:4]), ("val", photos[4:])):
        (voc / f"ImageSets/Main/{split}.txt").write_text("\n".join(photo.stem for photo in chosen))
    for index, photo in enumerate(photos):
        (folder := tmp_path / "imagenet/train" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder)

    # A process of its own, because Lightning and Accelerate leave global state behind.
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", RUNNER, *map(str, PAGES)]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("ran a snippet") == sum(page.read_text().count("```python") for page in PAGES)


def test_the_reference_is_current():
    pytest.importorskip("ultralytics")
    builder = runpy.run_path(str(ROOT / "docs/build_reference.py"))
    assert builder["PAGE"].read_text(encoding="utf-8") == builder["page"](), "run `make reference`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
