"""Finds waits for the GPU, and tensors on the wrong device, without a GPU.

CUDA tensors are fake (shapes only) while host tensors stay real. It cannot see streams, pinning, DALI or
Triton.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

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
        """All that is not a view, uploads included."""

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
        self.operations += not func.is_view and func.namespace == "aten"
        self.uploads += name == "_to_copy" and not has_fake
        return func(*args, **kwargs)


def _dct_tables(dtype, device):
    return torch.empty(8, 8, 8, 8, dtype=dtype, device=device), torch.empty(8, 8, dtype=dtype, device=device)


@contextmanager
def fake_cuda():
    with (
        torch.backends.cudnn.flags(enabled=False),
        # Kornia's JPEG waits for its tables once in a process, and would keep fake ones for good.
        mock.patch.multiple(
            "kornia.enhance.jpeg", is_compiling=lambda: True, _build_dct8_basis_scale=_dct_tables
        ),
        FakeTensorMode(allow_non_fake_inputs=True),
        _Watch() as watch,
    ):
        yield watch
