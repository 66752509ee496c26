"""What a recorded chain returns. Whoever touches it gets the real chain's result instead."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import torch
from PIL import Image
from torch import Tensor

from gpuaug import _private
from gpuaug.takeover.arrays import ArrayStandIn, give_to_holders
from gpuaug.takeover.undecoded import Undecoded

_OWN_ATTRIBUTES = {"promise", "part", "promised_dtype"}
_NO_CHANGE = {"float": torch.float32, "long": torch.int64, "byte": torch.uint8}


class Promise(Protocol):
    def real(self, how: str, part: Any = 0) -> Any:
        """A part of the result, which the user's code needs for `how`."""


class Pending:
    """Stands for one `part` of a `promise`: the image, or a target."""

    promise: Any
    part: Any

    @property
    def has_attributes(self) -> bool:
        """Whether the user's code has set any."""
        return len(vars(self)) > len(_OWN_ATTRIBUTES)


class PendingTensor(Pending, Tensor):
    """It is empty, but has the right class and dtype."""

    promised_dtype: torch.dtype

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func)
        if len(args) == 1 and not kwargs and isinstance(args[0], PendingTensor):
            if name == "dtype":
                return args[0].promised_dtype
            if _NO_CHANGE.get(name) == args[0].promised_dtype and cls is PendingTensor:
                return args[0]
        return with_real(func, args, kwargs, name)

    # A few functions, such as `torch.tensor`, do not ask the method above.
    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return with_real(func, args, kwargs, "to make another tensor of it")

    def as_subclass(self, cls: Any) -> Any:
        return self.promise.real("as_subclass", self.part).as_subclass(cls)

    def __getattr__(self, name: str) -> Any:  # such as a box's `format`
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.promise.real(name, part=self.part), name)


class PendingImage(Pending, Image.Image):
    """It has none of an image's attributes, and becomes the real one when it is asked for any."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        make_real(self)
        return getattr(self, name)

    def __eq__(self, other: object) -> bool:
        for image in (self, other):
            if isinstance(image, PendingImage):
                make_real(image)
        return self == other

    def __reduce_ex__(self, protocol: Any) -> Any:
        make_real(self)
        return self.__reduce_ex__(protocol)


def pending(promise: Promise, part: int, kind: type, dtype: torch.dtype | None) -> Pending:
    made: Any = (
        PendingImage() if dtype is None else hollow(dtype, (0,)).as_subclass(subclass(PendingTensor, kind))
    )
    vars(made).update(promise=promise, part=part, promised_dtype=dtype)
    return made


def make_real(stand_in: Any) -> None:
    """Turn it into the real result, for whoever holds it. A tensor must have no weak reference."""
    real = stand_in.promise.real("as a PIL image", part=stand_in.part)
    if isinstance(stand_in, ArrayStandIn):
        give_to_holders(stand_in, real)
        return
    added = {name: value for name, value in vars(stand_in).items() if name not in _OWN_ATTRIBUTES}
    if isinstance(stand_in, PendingImage):
        if isinstance(real, Undecoded):
            real.decode()
        stand_in.__class__, stand_in.__dict__ = type(real), vars(real)
        vars(real).update(added)
        return
    if _private.has_views(
        stand_in
    ):  # as after `torch.Tensor(stand_in)`; it goes on forwarding to the real one
        return
    twin = real.as_subclass(type(real))
    vars(twin).update(vars(real), **added)
    torch.utils.swap_tensors(stand_in, twin)


@functools.lru_cache(256)
def hollow(dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    """A tensor that takes no memory."""
    with torch.inference_mode(False):
        return torch.empty((), dtype=dtype, device="cpu").expand(shape)


@functools.cache
def subclass(base: type, kind: type) -> Any:
    return base if kind is Tensor else type(f"Pending{kind.__name__}", (base, kind), {})


def name_of(function: Any) -> str:
    """For a property's getter or setter, the property's."""
    name = getattr(function, "__name__", "")
    return getattr(function.__self__, "__name__", name) if name in ("__get__", "__set__") else name


def with_real(function: Callable[..., Any], args: Any, kwargs: Any, how: str) -> Any:
    def real(value: Any) -> Any:
        if isinstance(value, PendingTensor):
            return value.promise.real(how, value.part)
        if isinstance(value, list | tuple) and any(isinstance(v, Pending | list | tuple) for v in value):
            return (list if isinstance(value, list) else tuple)(map(real, value))
        return value

    return function(*real(args), **{name: real(value) for name, value in (kwargs or {}).items()})
