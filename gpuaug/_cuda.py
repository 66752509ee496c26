"""All that only CUDA needs: pinned memory and streams. On other devices each piece does nothing."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from gpuaug.errors import ArgumentError, UnavailableError


def resolve_device(requested: torch.device | str | int | None) -> torch.device:
    """The device with its index. `None` is the current CUDA device if there is one, else the CPU."""
    if requested is None:
        requested = "cuda" if torch.cuda.is_available() else "cpu"
    device = check_available(requested)
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        raise UnavailableError(f"device={requested!r} was asked for, but torch cannot start CUDA")
    if device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    if device.index >= torch.cuda.device_count():
        raise UnavailableError(
            f"device={requested!r}, but there are {torch.cuda.device_count()} CUDA devices"
        )
    return device


def check_available(requested: torch.device | str | int) -> torch.device:
    """The device as it was written, if its kind exists here. Does not start CUDA."""
    try:
        device = torch.device("cuda", requested) if isinstance(requested, int) else torch.device(requested)
    except (RuntimeError, TypeError) as error:
        raise ArgumentError(f"device={requested!r} is not a torch device: {error}") from error
    # `is_available` would initialise the driver, after which a forked child cannot use CUDA.
    if device.type in ("cuda", "mps", "xpu") and not getattr(torch, device.type).device_count():
        raise UnavailableError(
            f"device={requested!r} was asked for, but torch finds no {device.type.upper()} device"
        )
    return device


def will_be_cpu(requested: torch.device | str | int | None) -> bool:
    """What `resolve_device` is likely to say. Does not start CUDA."""
    return not torch.cuda.device_count() if requested is None else check_available(requested).type == "cpu"


def is_real_gpu(device: torch.device) -> bool:
    # Fake CUDA tensors exist without a driver, and pinning needs one.
    return device.type == "cuda" and torch.cuda.is_available()


def staging(nbytes: int, device: torch.device) -> Tensor:
    """Host bytes that `upload` can send to `device` without another copy."""
    return torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=is_real_gpu(device))


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Move `tensor` to `device`. A copy to a GPU joins the current stream, and the host does not wait."""
    if tensor.device == device:
        return tensor
    # `pin_memory` loses the type of torchvision's subclasses, and cannot take every sparse tensor.
    if tensor.is_cpu and is_real_gpu(device) and type(tensor) is Tensor and tensor.layout == torch.strided:
        tensor = (tensor.contiguous() if 0 in tensor.stride() else tensor).pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")


def stream_handle(device: torch.device) -> int | None:
    """The current stream as other libraries take it, or `None` on a device without streams."""
    return torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None


class Later:
    """One number on its way from a GPU to the host."""

    def __init__(self, value: Tensor) -> None:
        self._copy = torch.empty((), dtype=value.dtype, device="cpu", pin_memory=True)
        self._copy.copy_(value, non_blocking=True)
        self._arrival = torch.cuda.current_stream(value.device).record_event()

    def value(self) -> float | None:
        """`None` until it has arrived."""
        return float(self._copy) if self._arrival.query() else None


class SideStream:
    """A stream on which a loader works, so that loading overlaps the training step."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def mark(self) -> torch.cuda.Event | None:
        """The point that the calling thread's stream has reached."""
        if self._stream is None:
            return None
        return torch.cuda.current_stream(self._device).record_event()

    @contextmanager
    def working(self, after: torch.cuda.Event | None = None) -> Iterator[None]:
        """Work on the side stream, and if a mark is given, behind that."""
        if self._stream is None:
            yield
            return
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            if after is not None:
                self._stream.wait_event(after)
            yield

    def hand_over(self, mark: torch.cuda.Event | None, tensors: Iterable[Tensor]) -> None:
        """Make the caller's stream wait for `mark`, and keep `tensors` from reuse while it may read them."""
        if mark is not None:
            torch.cuda.current_stream(self._device).wait_event(mark)
            keep_for_current_stream(tensors)


def keep_for_current_stream(tensors: Iterable[Tensor]) -> None:
    """Tell the allocator that the current stream uses tensors that another stream made."""
    seen = set()
    for tensor in tensors:
        if not tensor.is_cuda or tensor.layout != torch.strided:
            continue
        if (storage := tensor.untyped_storage().data_ptr()) not in seen:
            seen.add(storage)
            tensor.record_stream(torch.cuda.current_stream(tensor.device))


def device_in_use() -> torch.device | None:
    """The CUDA device on which this process holds memory. Does not start CUDA.

    Of several, it is the one that was made current, or else this rank's, or else the fullest. Device 0 is
    current by default and collects stray tensors, so its being current says nothing.
    """
    if not torch.cuda.is_initialized():
        return None
    held = {index: torch.cuda.memory_allocated(index) for index in range(torch.cuda.device_count())}
    favoured = (torch.cuda.current_device() or -1, int(os.environ.get("LOCAL_RANK", -1)))
    index = next((index for index in favoured if held.get(index)), None)
    index = max(held, key=held.__getitem__) if index is None else index
    return torch.device("cuda", index) if held[index] else None


def timestamp(device: torch.device) -> torch.cuda.Event:
    """An event that notes when the device has finished the work that it has been given so far."""
    return torch.cuda.current_stream(device).record_event(torch.cuda.Event(enable_timing=True))


def current(device: torch.device) -> AbstractContextManager[object]:
    """Make `device` current: Triton and nvImageCodec work there, wherever their tensors are."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()
