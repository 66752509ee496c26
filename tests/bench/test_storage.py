import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benchmarks.sections.start import CHECKOUT
from benchmarks.sections.storage import checked
from gpuaug.bench.timing import Contender
from gpuaug.errors import UnavailableError

OPENS = """
import os, pathlib, sys, time
from benchmarks.slow_opens import SlowOpens

time.sleep = lambda seconds: print(seconds, flush=True)
image, other = sys.argv[1:]
opens = SlowOpens([image], 0.05)
open(image, "rb"), open(pathlib.Path(image)), open(os.open(image, os.O_RDONLY)), open(other)
if not os.fork():
    open(image, "rb")
    os._exit(0)
os.wait()
print(opens.count)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_each_open_of_an_image_is_delayed_once_also_after_a_fork(shapes):
    files = next(shapes.glob("*/*.jpg")), next(shapes.glob("*/*.xml"))
    printed = subprocess.check_output([sys.executable, "-c", OPENS, *files], cwd=CHECKOUT, text=True)
    assert printed.split() == ["0.05"] * 4 + ["4"]


def test_a_loader_that_escapes_the_delay_is_refused():
    escaping = Contender("a", "native reads", "ours", lambda: (batch for batch in range(9)))
    with pytest.raises(UnavailableError, match="native reads"):
        next(checked(escaping, SimpleNamespace(count=7), 4).start())
