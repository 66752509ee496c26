"""What stands in a batch's items until its jobs have been rendered, and how it is then filled in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.pipeline.decoded import UndecodableError
from gpuaug.pipeline.flow import RenderedBatch
from gpuaug.render.canvas import Allocator
from gpuaug.render.memory import fresh
from gpuaug.targets.trees import replaced


@dataclass(eq=False, slots=True)
class Placeholder:
    """A tensor that is yet to be made, of this `kind` of class."""

    kind: type[Tensor]
    dtype: torch.dtype
    shape: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Rendered(Placeholder):
    """Some `rows` of a job's images or, with a `key`, one row of the masks that it has under that key.

    In place of a job, it may have a call that gives the values of several samples.
    """

    job: "int | Computed"
    rows: int | slice
    key: int | None = None


@dataclass(eq=False, slots=True)
class Computed(Placeholder):
    """A call of a torch function, some of whose arguments are placeholders."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    takes_allocator: bool = False


class Deferred(NamedTuple):
    """A tree that holds placeholders, and the `calls` that are to be made, in turn, before it is filled."""

    tree: Any
    calls: Sequence[Computed]


class Values:
    """The tensors behind a batch's placeholders. It raises `UndecodableError` if a job has lost a row."""

    def __init__(
        self,
        rendered: Sequence[RenderedBatch],
        device: torch.device,
        calls: Sequence[Computed],
        allocator: Allocator = fresh,
    ) -> None:
        if failures := {slot: error for job in rendered for slot, error in job.failures.items()}:
            raise UndecodableError(failures)
        self._rendered, self._device = rendered, device
        self._known: dict[Placeholder, Any] = {}
        self._masks: dict[tuple[int, int], Sequence[Tensor]] = {}
        for call in calls:
            arguments, keywords = replaced(
                (call.arguments, call.keywords), Placeholder | Tensor, self._argument
            )
            memory = {"allocator": allocator} if call.takes_allocator else {}
            self._known[call] = call.function(*arguments, **keywords, **memory)

    @property
    def tensors(self) -> Iterator[Tensor]:
        return (value for value in self._known.values() if value is not None)

    def fill(self, tree: Any) -> Any:
        return replaced(tree, Placeholder, self.of)

    def of(self, placeholder: Placeholder) -> Tensor:
        if placeholder not in self._known:
            assert isinstance(placeholder, Rendered)
            value = self._look_up(placeholder).to(placeholder.dtype)
            self._known[placeholder] = (
                value if type(value) is placeholder.kind else value.as_subclass(placeholder.kind)
            )
        return self._known[placeholder]

    def _look_up(self, placeholder: Rendered) -> Tensor:
        if isinstance(placeholder.job, Computed):
            return self._known[placeholder.job][placeholder.rows].detach()
        job: Any = self._rendered[placeholder.job]
        if placeholder.key is None:
            # Detached, or autograd would refuse changes in place to a view that was made under `no_grad`.
            images = job.images[placeholder.rows]
            return torch.stack(images) if type(images) is list else images.detach()
        if (column := (placeholder.job, placeholder.key)) not in self._masks:
            self._masks[column] = job.targets.values(placeholder.key)
        return self._masks[column][placeholder.rows]  # type: ignore[return-value]

    def _argument(self, value: Placeholder | Tensor) -> Tensor:
        return self.of(value) if isinstance(value, Placeholder) else _cuda.upload(value, self._device)
