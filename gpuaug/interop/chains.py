"""Other libraries' chains as ours. Whatever would come out differently is refused by name.

To add a step, give it an entry in its library's table. To add a library, give it a file and list it here.
"""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from gpuaug.errors import ArgumentError
from gpuaug.interop import albumentations, timm_steps, torchvision_steps
from gpuaug.interop.translator import Form, Library, Translator, UntranslatableError, objection
from gpuaug.transforms._base import Transform
from gpuaug.transforms._compose import TRANSLATORS, Compose
from gpuaug.transforms._torchvision import Stepwise

_OPEN_CLIP = Library(
    "open_clip", "open_clip.transform", {"MaybeToTensor": torchvision_steps.STEPS["ToTensor"]}
)
LIBRARIES = (torchvision_steps.LIBRARY, timm_steps.LIBRARY, albumentations.LIBRARY, _OPEN_CLIP)


def library_of(step: object) -> Library | None:
    """The library whose class `step` has, or derives from."""
    kind: Any = type(step)
    return _library_of(kind)


@functools.lru_cache(1024)
def _library_of(kind: Any) -> Library | None:
    return next((lib for base in kind.__mro__ for lib in LIBRARIES if lib.defines(base)), None)


def translate_chain(chain: Any, form: Form) -> tuple[Stepwise, Form]:
    """A chain, a list of steps or one step that is given `form`, and the form of its result.

    Raises `UntranslatableError`. To find where a chain must be split, call this for each step in turn with
    the form that the last gave, and then once for each run of steps that passed.
    """
    translator = Translator(LIBRARIES, form)
    top = translator.step(chain)
    stepwise = Stepwise(top.transforms if type(top) is Compose and not top._options().given() else [top])
    stepwise._dtype = translator.form.dtype
    if fills := translator.mask_fills:
        stepwise._mask_fill = fills.pop() if len(fills) == 1 else math.nan
    return stepwise, translator.form


def translate_for_loader(chain: Any) -> Transform:
    """A library's chain as the loader's `transform=`."""
    with _explained(chain) as form:
        return translate_chain(chain, form)[0]


def _translate_step(step: Any) -> Transform | None:
    """A library's step in one of our chains, where it follows our conventions for targets."""
    if type(step) is nn.Sequential and (error := objection(step)):  # its steps would be taken out of it
        raise error
    if not library_of(step):
        return None
    with _explained(step) as form:
        translator = Translator(LIBRARIES, form)
        ours = translator.step(step)
    fill = translator.named_mask_fill
    return ours if fill is None else Compose([ours], mask_fill=fill)


@contextmanager
def _explained(step: object) -> Iterator[Form]:
    library = library_of(step)
    assert library is not None
    try:
        yield Form(library.container)
    except UntranslatableError as error:
        raise ArgumentError(
            f"In this {library.name} transform, {error}. Keep that step in the dataset's own transform, or "
            "replace it with one of ours or a Kornia module, inside gpuaug.transforms.Compose."
        ) from None


TRANSLATORS.append(_translate_step)
