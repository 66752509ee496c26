"""One real torchrun serves all the checks, because starting it is most of their time."""

import importlib.util
import socket
import sys

import pytest

from tests.loader.helpers import run_python


def test_ddp_and_the_installed_libraries_under_torchrun(class_folders, tmp_path):
    if sys.platform != "linux":
        pytest.skip("the loopback interface has another name here")
    libraries = [name for name in ("accelerate", "lightning") if importlib.util.find_spec(name)]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    script = ("-m", "tests.loader.scripts.two_ranks", class_folders, tmp_path, *libraries)
    run_python(*launcher, f"--master-port={port}", *script, GLOO_SOCKET_IFNAME="lo")
    assert len(list(tmp_path.glob("passed-*"))) == 2 * (1 + len(libraries))
