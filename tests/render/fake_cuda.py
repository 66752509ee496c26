"""Finds waits for the GPU, and tensors on the wrong device, without a GPU.

CUDA tensors are fake (shapes only) while host tensors stay real. It cannot see streams, pinning or DALI.
Triton's kernels are chosen, given their tables and launched as on a GPU, but a launch is only noted.
"""

import importlib.util
import warnings
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gpuaug.pixels import Pixels
from gpuaug.render import backends

_NEEDS_VALUES = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "equal",
    "_unique2",
    "_linalg_check_errors",
}


class HostSyncError(AssertionError):
    pass


def _why_it_waits(name, args, kwargs):
    if name in _NEEDS_VALUES:
        return "needs a value on the host"
    if name in ("_to_copy", "copy_"):
        source, target = (args[1], args[0].device) if name == "copy_" else (args[0], kwargs.get("device"))
        if target is not None and target.type != source.device.type:
            is_asynchronous = kwargs.get("non_blocking", len(args) > 2 and args[2])
            return (
                "copies to the host"
                if target.type == "cpu"
                else None
                if is_asynchronous
                else "uploads and waits"
            )
    if name.startswith(("index", "_index")) and isinstance(args[1], list | tuple):
        indices = [index for index in args[1] if index is not None]
        if any(index.dtype == torch.bool or not index.is_cuda for index in indices):
            return "indexes by a mask or by a host tensor"
    return None


class _Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.uploads = 0
        self.operations = 0
        """All that is not a view, uploads and Triton's launches included."""
        self.kernels = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        target = kwargs.get("device")
        has_fake = any(isinstance(leaf, FakeTensor) for leaf in tree_leaves((args, kwargs)))
        if not has_fake and (target is None or target.type != "cuda"):
            with unset_fake_temporarily():
                return func(*args, **kwargs)
        name = func.overloadpacket.__name__
        if reason := _why_it_waits(name, args, kwargs):
            raise HostSyncError(f"{func} {reason}")
        self.operations += not func.is_view and func.namespace in ("aten", "fake_cuda")
        self.uploads += name == "_to_copy" and not has_fake
        return func(*args, **kwargs)


def _dct_tables(dtype, device):
    return torch.empty(8, 8, 8, 8, dtype=dtype, device=device), torch.empty(8, 8, dtype=dtype, device=device)


class Launch(NamedTuple):
    """A Triton kernel's launch, with the bytes of each image that it was told of, by number."""

    name: str
    images: dict[int, int]
    tables: int
    written: int


@torch.library.custom_op("fake_cuda::launch", mutates_args=())
def _launch(read: torch.Tensor, written: int) -> torch.Tensor:
    """A launch as a dispatch mode sees it: one operation that reads and writes so many bytes."""
    raise AssertionError("only fake tensors come here")


_launch.register_fake(lambda read, written: read.new_empty(written))


@contextmanager
def _triton_launches(noted):
    from gpuaug.render.gpu import forms

    images, addresses = {}, Pixels.addresses

    def addressed(pixels, numbers):
        with warnings.catch_warnings(action="ignore"):  # that fake tensors have no address
            places, itemsize = addresses(pixels, numbers)
        nbytes = (
            pixels.size(numbers).prod(axis=1)
            * np.where(pixels.strides[numbers, 0], pixels.channels[numbers], 1)
            * itemsize
        )
        images.clear()
        images.update(zip(numbers.tolist(), nbytes.tolist(), strict=True))
        return places, itemsize

    def run(kernel, out, *arguments, **_):
        tensors = [argument for argument in arguments if torch.is_tensor(argument)]
        assert all(tensor.is_cuda for tensor in (out, *tensors)), f"{kernel.__name__} is given host memory"
        launch = Launch(kernel.__name__, dict(images), sum(tensor.nbytes for tensor in tensors), out.nbytes)
        noted.append(launch)
        # What a pass moves is not traffic between passes.
        read, written = (
            (0, 0) if launch.name == "paint" else (sum(images.values()) + launch.tables, out.nbytes)
        )
        _launch(torch.empty(read, dtype=torch.uint8, device=out.device), written)

    with (
        mock.patch.object(Pixels, "addresses", addressed),
        mock.patch.object(type(forms.noise.add_noise), "run", run),
        mock.patch("gpuaug._cuda.current", lambda device: nullcontext()),
        mock.patch.object(backends, "_private", SimpleNamespace(is_fake=lambda tensor: False)),
        # The self-checks need values.
        mock.patch.object(backends, "_fault", lambda name, device: None),
        mock.patch.object(forms, "_fault", lambda work, device: None),
    ):
        yield


@contextmanager
def fake_cuda():
    """As on a GPU, `backend="kornia"` or a machine without Triton takes Kornia's forms."""
    with (
        torch.backends.cudnn.flags(enabled=False),
        # Kornia's JPEG waits for its tables once in a process, and would keep fake ones for good.
        mock.patch.multiple(
            "kornia.enhance.jpeg", is_compiling=lambda: True, _build_dct8_basis_scale=_dct_tables
        ),
        FakeTensorMode(allow_non_fake_inputs=True),
        _Watch() as watch,
        ExitStack() as stack,
    ):
        if importlib.util.find_spec("triton"):
            stack.enter_context(_triton_launches(watch.kernels))
        yield watch
