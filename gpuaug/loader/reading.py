"""From a dataset's items to a batch's inputs: images found, files read and headers screened."""

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from gpuaug.decode import EncodedImage, probe
from gpuaug.decode.masks import decode_mask
from gpuaug.decode.opener import Opener
from gpuaug.errors import ImageError, InputError, without_traceback
from gpuaug.images import as_image
from gpuaug.interop.torchvision import Member, Pick, Routed
from gpuaug.loader import items
from gpuaug.pipeline.flow import WorkOrder
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.plan.plan import upright_size
from gpuaug.targets.table import Table


class Fetched(NamedTuple):
    """A batch's items as the dataset gave them. `indices` is `None` where they are not known."""

    items: list[Any]
    indices: Sequence[Any] | None
    place: BatchPosition
    opener: Opener

    @classmethod
    def of(cls, items: list[Any], indices: Any, place: BatchPosition, opener: Opener) -> "Fetched":
        """A `__getitems__` may give more or fewer items than it was asked for."""
        fits = hasattr(indices, "__getitem__") and len(indices) == len(items)
        return cls(items, indices if fits else None, place, opener)


class Rules(NamedTuple):
    reduces: bool
    passes_blanks: bool
    """Whether an item without an image is left to the user's `collate_fn`, which may well drop it."""
    mask_keys: tuple[Hashable, ...] = ()
    """Those under which a file is a semantic mask, and is decoded here."""
    takes_outlines: bool = False
    """Whether our datasets may leave their instance masks undrawn."""
    notes_indices: bool = False


@dataclass
class Prepared:
    """What the host half makes of a batch. The dicts are by slot: an item's place in the batch.

    Attributes:
        shells: For each slot, the item with nothing in it.
        blanks: The items that have no image.
        unread: The images that came from the cache, while their scale is yet to be chosen.
        order: `None` leaves the planning to the training process.
        unfilled: In place of `shells` and `order`, if the dataset's chains were recorded.
        error: To be raised in this batch's turn.
        weight: About how many bytes the inputs took.
        warnings: Those that a worker has for the user.
    """

    inputs: Inputs | None = None
    shells: list[Any] = field(default_factory=list)
    blanks: dict[int, Any] = field(default_factory=dict)
    failures: dict[int, ImageError] = field(default_factory=dict)
    unread: dict[int, EncodedImage] | None = None
    order: WorkOrder | None = None
    unfilled: Any = None
    error: Exception | None = None
    warnings: list[tuple[str, type[Warning]]] = field(default_factory=list)
    weight: int = 0
    elapsed: dict[str, float] = field(default_factory=dict)

    def first(self, count: int, without: Container[int] = ()) -> "Prepared":
        """Some of the samples as a batch of their own, which is yet to be planned."""
        assert self.inputs is not None
        rows = np.flatnonzero([slot not in without for slot in self.inputs.slot.tolist()])[:count]
        inputs = self.inputs.take(rows)
        return Prepared(
            replace(inputs, slot=np.arange(len(rows))), [self.shells[slot] for slot in inputs.slot]
        )


class Reading:
    """One batch. `open` may be called for several slots at once, and `finish` follows."""

    def __init__(self, batch: Fetched, rules: Rules) -> None:
        self._batch, self._rules, count = batch, rules, len(batch.items)
        self._prepared = Prepared(shells=[()] * count)
        self._errors: dict[int, Exception] = {}
        self._encoded: list[Any] = [None] * count
        self._images: list[Any] = [None] * count
        self._routes: list[Any] = [0] * count
        self._rests: list[Any] = [None] * count
        # Our own datasets make no items: they hand over their columns when the images' sizes are known.
        self._gathers = all(type(item) is Pick and item.member.gathers for item in batch.items)

    def open(self, slot: int) -> None:
        item, opener = self._batch.items[slot], self._batch.opener
        try:
            if self._gathers:
                image = item.member.dataset._image(item.position)
            else:
                image = self._take_apart(slot, item)
                self._rests[slot] = _with_masks_decoded(self._rests[slot], self._rules.mask_keys)
            if image is not None:
                self._encoded[slot], self._images[slot] = image, opener.open(image)
        except ImageError as error:
            self._prepared.failures[slot], self._images[slot] = without_traceback(error), None
        except Exception as error:
            self._errors[slot] = error

    def finish(self) -> Prepared:
        prepared = self._prepared
        try:
            if not self._batch.items:
                raise InputError("the sampler gave a batch with no samples")
            if self._errors:
                prepared.error = self._errors.pop(min(self._errors))
            elif slots := [slot for slot, image in enumerate(self._images) if image is not None]:
                prepared.inputs = self._gathered(slots) if self._gathers else self._collected(slots)
                if self._rules.notes_indices and (indices := self._batch.indices) is not None:
                    prepared.inputs.index[:] = [indices[slot] for slot in prepared.inputs.slot.tolist()]
                prepared.weight = prepared.inputs.weight
                if self._rules.reduces:
                    cached = prepared.inputs.slot[prepared.inputs.entry >= 0].tolist()
                    prepared.unread = {slot: self._encoded[slot] for slot in cached}
        except Exception as error:
            prepared.error = error
        return prepared

    def _take_apart(self, slot: int, item: Any) -> EncodedImage | None:
        """Note all but an undecoded image, and return that."""
        if isinstance(item, ImageError):
            raise without_traceback(item)
        if type(item) is Pick:
            with self._batch.opener.answering_sizes():
                item = item.member.item(item.position)
        if type(item) is Routed:
            item, self._routes[slot] = item
        if type(item) is tuple and len(item) == 2 and type(item[0]) is EncodedImage:
            self._rests[slot] = {1: item[1]}  # the usual case, without the general one's checks
            return item[0]
        if self._rules.passes_blanks and items.is_blank(item):
            self._prepared.blanks[slot] = item
            return None
        indices, start = self._batch.indices, self._batch.place.start
        name = f"sample {start + slot} of the epoch" if indices is None else f"sample {indices[slot]}"
        self._rests[slot], self._prepared.shells[slot] = items.rest_of(item, name), items.shell_of(item)
        try:
            if (encoded := items.as_encoded(image := items.image_of(item))) is None:
                self._images[slot] = name, as_image(image).detach()
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        return encoded

    def _collected(self, slots: list[int]) -> Inputs:
        images, rests, routes = (
            [c[slot] for slot in slots] for c in (self._images, self._rests, self._routes)
        )
        return Inputs.of(images, Table.of(rests).packed(), slots, routes)

    def _gathered(self, slots: list[int]) -> Inputs:
        picks: list[Pick] = [self._batch.items[slot] for slot in slots]
        inputs = Inputs.of(
            [self._images[slot] for slot in slots], None, slots, [p.member.route for p in picks]
        )
        sizes, positions = upright_size(inputs.size, inputs.orientation), [pick.position for pick in picks]
        members: dict[int, Member] = {pick.member.route: pick.member for pick in picks}
        tables, order, sound = [], [], np.ones(len(slots), bool)
        for route, member in members.items():
            order.append(rows := np.flatnonzero(inputs.route == route))
            table, errors = member.dataset._gather(
                np.array(positions, np.int64)[rows], sizes[rows], self._rules.takes_outlines
            )
            tables.append(table)
            for row, error in errors.items():
                self._prepared.failures[slots[rows[row]]], sound[rows[row]] = error, False
        if len(tables) > 1:
            table = Table.joined(tables) or Table.of([row for table in tables for row in table.rows()])
            table = table.take(np.concatenate(order).argsort())
        inputs = replace(inputs, targets=table)
        return inputs if sound.all() else inputs.take(np.flatnonzero(sound))


def _with_masks_decoded(target: Any, keys: tuple[Hashable, ...]) -> Any:
    """The same dict, unless it or one inside it has a mask file."""
    if not isinstance(target, Mapping):
        return target
    decoded = {}
    for key, value in target.items():
        if isinstance(value, EncodedImage) and key in keys:
            decoded[key] = torch.from_numpy(decode_mask(value))
        elif type(value) is dict and (inner := _with_masks_decoded(value, keys)) is not value:
            decoded[key] = inner
    return {**target, **decoded} if decoded else target


def choose_scales(prepared: Prepared, recipe: Recipe) -> None:
    """For `reduced_decode`: each JPEG's smallest scale that still has the detail that the chain keeps."""
    unread, prepared.unread, inputs = prepared.unread, None, prepared.inputs
    if unread is None or not inputs:
        return
    need = recipe.transform._detail_needed(upright_size(inputs.size, inputs.orientation))
    reduction = np.ones(len(inputs), np.int64)
    for scale in (2, 4, 8):
        reduction[inputs.is_jpeg & (need is not None and scale * need <= 1)] = scale
    stale = (inputs.entry >= 0) & (inputs.reduction != reduction)  # cached for another transform
    files, keep = list(inputs.file), np.ones(len(inputs), bool)
    for row in np.flatnonzero(stale).tolist():
        try:
            files[row] = probe(unread[inputs.slot[row]]).data
        except ImageError as error:
            prepared.failures[int(inputs.slot[row])], keep[row] = without_traceback(error), False
    inputs = replace(inputs, reduction=reduction, entry=np.where(stale, -1, inputs.entry), file=files)
    prepared.inputs = inputs if keep.all() else inputs.take(np.flatnonzero(keep))
