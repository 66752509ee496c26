"""Print the versions, device, decoder and backend, run the self-checks, and say how to mend what is wrong."""

import argparse
import importlib.util
import shutil
import sys
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import torch

from gpuaug.bench import machine
from gpuaug.decode import DecoderKind, choice, nvimgcodec, self_check
from gpuaug.decode.decoder import NAMES
from gpuaug.errors import UnavailableError
from gpuaug.loader.ranks import own_device, share_of_cores
from gpuaug.render import backends

NAME = "doctor"
HELP = "check this installation"

_DALI_BUILDS = ("nvidia-dali-cuda120", "nvidia-dali-cuda130")
_NVIMGCODEC_BUILDS = ("nvidia-nvimgcodec-cu12", "nvidia-nvimgcodec-cu13")
_DECODER_PACKAGES = {"dali": "nvidia-dali-cuda120", "nvimgcodec": '"nvidia-nvimgcodec-cu12[all]"'}
_KERNEL_ADVICE = {
    "numba": "Run `pip install --upgrade numba`.",
    "triton": "Triton comes with torch on Linux, and needs a C compiler and Python.h (gcc, python3-dev).",
}


class Finding(NamedTuple):
    topic: str
    text: str
    advice: str = ""
    is_fault: bool = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")


def run(arguments: argparse.Namespace) -> int:
    faults = 0
    for finding in _examine(own_device(arguments.device), asked=arguments.device is not None):
        print(f"{finding.topic:<9} {'PROBLEM: ' * finding.is_fault}{finding.text}", flush=True)
        if finding.advice:
            print(textwrap.fill(finding.advice, 100, initial_indent=" " * 10, subsequent_indent=" " * 10))
        faults += finding.is_fault
    print(f"\nProblems found: {faults}." if faults else "\nNo problems found.")
    return 1 if faults else 0


def _examine(device: torch.device, asked: bool) -> Iterator[Finding]:
    facts = machine.describe(device)
    yield Finding("versions", ", ".join(f"{name} {version}" for name, version in facts["versions"].items()))
    yield Finding("machine", f"{facts['system']}, {facts['processor']}; {share_of_cores()} cores for loading")
    yield _device(device, facts["gpu"], asked)
    for kind, builds in (("dali", _DALI_BUILDS), ("nvimgcodec", _NVIMGCODEC_BUILDS)):
        if all(build in facts["versions"] for build in builds):
            advice = f"Run `pip uninstall {' '.join(builds)}`, and install one of them again."
            yield Finding("decoder", f"two builds of {NAMES[kind]} have overwritten each other", advice, True)
    yield from _decoder(device)
    yield _backend(device)


def _device(device: torch.device, gpu: str | None, asked: bool) -> Finding:
    if gpu is not None:
        return Finding("device", f"{device}: {gpu}, CUDA {torch.version.cuda}")
    if asked or not shutil.which("nvidia-smi"):
        return Finding("device", str(device) if asked else "cpu (no NVIDIA driver is installed)")
    advice = (
        "This torch was built without CUDA; install a CUDA build from pytorch.org."
        if torch.version.cuda is None
        else f"Check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` shows CUDA {torch.version.cuda} or newer."
    )
    return Finding("device", "there is an NVIDIA driver, but torch finds no GPU", advice, True)


def _decoder(device: torch.device) -> Iterator[Finding]:
    """Goes the way of `decoder="auto"`."""
    kinds = choice.candidates(device)
    for kind in kinds:
        try:
            self_check(kind, device)
        except UnavailableError as error:
            advice = (
                "On a GPU it needs driver 525 or newer. Try `pip install --force-reinstall "
                f"{_DECODER_PACKAGES[kind]}`. Until then, the loader warns and uses the next decoder."
            )
            yield Finding("decoder", str(error), advice, True)
        else:
            yield Finding("decoder", f"{kind}; its self-check against Pillow passed")
            yield _jpegs(kind, device)
            return
    package = _DECODER_PACKAGES["dali" if sys.platform == "linux" else "nvimgcodec"]
    would_help = not kinds and (device.type == "cuda" or (device.type == "cpu" and sys.platform == "linux"))
    yield Finding("decoder", "pillow", f"Run `pip install {package}` to decode faster." * would_help)
    yield _jpegs("pillow", device)


def _jpegs(kind: DecoderKind, device: torch.device) -> Finding:
    if kind == "pillow" or device.type != "cuda":
        return Finding("JPEGs", "decoded on the CPU")
    if kind == "dali" and (complaint := choice.why_not_on_gpu(device)):
        return Finding("JPEGs", complaint, "Run `pip install --upgrade nvidia-nvjpeg-cu12`.", True)
    has_engine = choice.has_backend(nvimgcodec.ENGINE, device)
    where = "its JPEG engine and its CUDA cores" if has_engine else "its CUDA cores, with help from the CPU"
    return Finding("JPEGs", f"decoded on the GPU, by {where}")


def _backend(device: torch.device) -> Finding:
    kernel = backends.fused_kernel(device)
    if kernel is None or importlib.util.find_spec(kernel) is None:
        why = f"{kernel} is not installed" if kernel else f"there is no fused kernel for {device.type}"
        return Finding("backend", f"kornia ({why})", _KERNEL_ADVICE.get(kernel or "", ""))
    try:
        backends.choose_renderer("fused", device)
        backends.self_check(backends.renderer(kernel), device)
    except UnavailableError as error:
        advice = f'{_KERNEL_ADVICE[kernel]} Until then, backend="kornia" draws the same pictures.'
        return Finding("backend", str(error), advice, True)
    return Finding("backend", f"fused ({kernel}); its self-check against Kornia passed")
