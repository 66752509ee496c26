"""The four ways to get a batch's samples, and which of them serves a dataset. Each gives a `HostBatch`.

| source | is for | its `fetch` |
|---|---|---|
| `Source` | any dataset, with a `transform=` or with nothing for us to do | calls the dataset |
| `FileSource` | our datasets, and the three of torchvision's that we see through | picks their files |
| `RecordedSource` | any dataset that calls a chain that we know | calls it, with the chain recorded |
| `StreamSource` | any iterable dataset | takes its next items, with a chain recorded if it has one |
"""

import functools
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from PIL import Image
from torch.utils.data import IterableDataset, Subset, default_collate, default_convert

from gpuaug.decode import EncodedImage
from gpuaug.decode.opener import Opener
from gpuaug.errors import ImageError, without_traceback
from gpuaug.interop import webdataset
from gpuaug.interop.chains import library_of, translate_chain, translate_for_loader
from gpuaug.interop.torchvision import Member, Pick, UnknownDatasetError, see_through
from gpuaug.interop.translator import Form, UntranslatableError
from gpuaug.loader.host import Host, HostBatch, HostSettings, Unread, count_images, image_of, read_cached
from gpuaug.pipeline import flow
from gpuaug.pipeline.decoded import UndecodableError
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.streams.reader import StreamReader
from gpuaug.takeover.calls import promise_of
from gpuaug.takeover.recorder import Recorder
from gpuaug.takeover.report import Report
from gpuaug.takeover.snapshot import Snapshot
from gpuaug.takeover.survey import Survey, survey
from gpuaug.takeover.tape import Tape
from gpuaug.targets.trees import copied
from gpuaug.transforms._base import Transform
from gpuaug.transforms._compose import Compose, PerDataset, adopt


@dataclass
class Source:
    """The user's dataset as it is. Its batches are torch's, unless there is something in them for us.

    Attributes:
        transform: Is applied to all its items.
        obstacle: Why images that could have been accelerated are not.
        form: Set if `transform` is the dataset's own chain, which ends in this.
        runs_user_code: If not, its samples can be fetched at any time and on any thread.
        collates_at_fetch: `collate_fn` runs where torch would run it, on placeholders.
        options: Those that the dataset knows, for a chain that names none.
    """

    dataset: Any
    collate_fn: Callable[[Any], Any]
    transform: Transform | None = None
    obstacle: str | None = None
    form: Form | None = None
    survey: Survey | None = None
    moves_targets: bool = True
    runs_user_code: bool = True
    collates_at_fetch: bool = False
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.takes_all = self.transform is not None
        self.is_one_import = self.form is not None or self.survey is not None
        self.is_accelerated = self.takes_all or self.is_one_import

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "transform": None}  # Workers get that with each epoch's settings.

    def current(self) -> "Source":
        """Itself, unless the dataset's chain has changed since this was first called in this process."""
        return self

    def without(self, failures: dict[int, ImageError]) -> "Source | None":
        """For fetching a batch again whose files failed to decode. The dataset may have its own remedy."""
        return Source(self.dataset, self.collate_fn)

    def fetch(self, given: Any, host: Host, position: BatchPosition, opener: Opener) -> HostBatch:
        """`given` is a batch's indices."""
        return self._to_host_batch(_items(self.dataset, given, host.settings), given, host.settings, opener)

    def _to_host_batch(self, fetched: Any, indices: Any, settings: HostSettings, opener: Opener) -> HostBatch:
        """Items that we are to render become `Unread`, and others are collated as torch would."""
        items = fetched if settings.batched else [fetched]
        has_files = type(items) is list and any(isinstance(image_of(item), EncodedImage) for item in items)
        if not (self.takes_all or has_files):
            size = size_of(fetched if indices is None else indices, settings.batched)
            return self._collated(fetched, HostBatch(size))
        items = [item if type(item) is Pick else _loaded(item) for item in items]
        indices = indices if settings.batched or indices is None else [indices]
        # A `__getitems__` may give more or fewer items than it was asked for.
        are_known = hasattr(indices, "__getitem__") and len(indices) == len(items)
        if len(items) == 1:  # With batches of one, torch lets a dataset refill one array. We read ahead.
            items = copied(items)
        return HostBatch(len(items), Unread(items, indices if are_known else None, opener))

    def _collated(self, fetched: Any, batch: HostBatch, tape: Tape | None = None) -> HostBatch:
        """Call `collate_fn`, on the items that were not skipped."""
        items = fetched if type(fetched) is list else [fetched]
        if skipped := {slot: item for slot, item in enumerate(items) if isinstance(item, ImageError)}:
            batch.failures |= skipped
            if not (fetched := [item for slot, item in enumerate(items) if slot not in skipped]):
                return batch
        if tape is None:
            batch.items = self.collate_fn(fetched)
            return batch
        try:
            batch.items = tape.finish(tape.collate(self.collate_fn, fetched))
        except UndecodableError as error:
            return HostBatch(batch.size, error=error.with_traceback(None))
        batch.cached = None
        if tape.touched:
            batch.inputs, batch.jobs = None, ()
            batch.report = batch.report._replace(touched=tape.touched, images=(0, 0, 0))
        return batch


@dataclass
class FileSource(Source):
    """Reads a known dataset's files and labels itself.

    Attributes:
        view: The same samples as `dataset` has, undecoded.
        members: The datasets inside that.
        failures: By slot, files that are known to be bad.
    """

    view: Any = None
    members: list[Member] = field(default_factory=list)
    failures: dict[int, ImageError] = field(default_factory=dict)
    _watched: tuple[Snapshot, list[Any]] | None = None

    def current(self) -> Source:
        if self.form is None:
            return self
        chains = [vars(m.dataset).get(name) for m in self.members for name in ("transform", "transforms")]
        snapshot, before = self._watched = self._watched or (Snapshot(chains), chains)
        # The recorder looks at the chain at every call.
        return self if snapshot.holds() and chains == before else _recorded(self.dataset, self.collate_fn)

    def without(self, failures: dict[int, ImageError]) -> Source:
        return replace(self, failures=failures)

    def fetch(self, given: Any, host: Host, position: BatchPosition, opener: Opener) -> HostBatch:
        batch = self._to_host_batch(_items(self.view, given, host.settings), given, host.settings, opener)
        for slot, error in self.failures.items():
            batch.items.samples[slot] = error
        if not self.collates_at_fetch:
            return batch
        host.prepare([(batch, position)])
        if batch.error or not batch.inputs or (batch.failures and not host.settings.skips):
            return batch
        (job,), form = batch.jobs, host.settings.form
        job.order = job.order or flow.plan(batch.inputs, job.recipe, position)
        tape = Tape(functools.partial(read_cached, batch), batch.jobs, position)
        assert form is not None
        images = tape.images(0, promise_of(form.container, None)[0])
        items = [*zip(images, tape.targets(0).values(1), strict=True)]
        return self._collated(items if host.settings.batched else items[0], batch, tape)


@dataclass
class RecordedSource(Source):
    """Calls the dataset while `takeover/` records the calls of its chains, and makes jobs of those."""

    @functools.cached_property
    def _recorder(self) -> Recorder:
        assert self.survey is not None
        # A pickled survey has lost the dataset's code.
        found = self.survey if self.survey.chains else survey(self.dataset, self.collate_fn)
        return Recorder(found, self.dataset, self.collate_fn)

    def fetch(self, given: Any, host: Host, position: BatchPosition, opener: Opener) -> HostBatch:
        settings, size = host.settings, size_of(given, host.settings.batched)
        fetch = functools.partial(_items, self.dataset, given, settings)
        fetched, tape, report = self._recorder.record(fetch, size, settings.options, position)
        return self._planned(fetched, tape, report, given, host, opener)

    def _planned(
        self, fetched: Any, tape: Tape | None, report: Report, given: Any, host: Host, opener: Opener
    ) -> HostBatch:
        if tape is None:
            return replace(self._to_host_batch(fetched, given, host.settings, opener), report=report)
        size = size_of(given, host.settings.batched)
        count_images(batch := HostBatch(size, inputs=tape.inputs(), jobs=tape.jobs, report=report))
        batch.elapsed["plan"] = tape.planning
        return self._collated(fetched, batch, tape)


@dataclass
class StreamSource(RecordedSource):
    """Takes the next items of an iterable dataset. It records their chains only if it has a `survey`."""

    _reading: tuple[Host, StreamReader] | None = None

    def without(self, failures: dict[int, ImageError]) -> None:
        return None

    def fetch(self, given: Any, host: Host, position: BatchPosition, opener: Opener) -> HostBatch:
        start = host.settings.stream
        assert start is not None
        if self._reading is None or self._reading[0] is not host:  # Each epoch has its own.
            self._reading = host, StreamReader(self.dataset, start, self._reading and self._reading[1])
        if (reader := self._reading[1]).passes_turn():
            return HostBatch(0)
        replays, tape, report, files = reader.replays(position), None, Report(), 0
        with reader.checking(replays):
            if self.survey is None:
                fetched = reader.read()
            else:
                own = None if replays else reader.own_position(position)
                fetched, tape, report = self._recorder.record(
                    reader.read, start.batch_size or 1, host.settings.options, own
                )
                files = self._recorder.files
        size = len(fetched) if type(fetched) is list and (host.settings.batched or self.survey) else 1
        mark = reader.mark(fetched, size, files)
        batch = HostBatch(size) if replays else self._planned(fetched, tape, report, None, host, opener)
        return replace(batch, size=size, mark=mark)


def choose_source(dataset: Any, collate_fn: Any, given: Any, takes_over: bool) -> Source:
    """`given` is the loader's `transform=`."""
    transform = None if given is None else as_transform(given)
    if isinstance(dataset, IterableDataset):
        found = survey(dataset, collate_fn) if takes_over and transform is None else Survey()
        if not found.is_promising:
            return StreamSource(dataset, collate_fn, transform, found.obstacle)
        if collate_fn is default_convert:
            dataset, collate_fn = webdataset.uncollated(dataset, collate_fn)
        return StreamSource(dataset, collate_fn, survey=found, collates_at_fetch=True)
    as_it_is = Source(dataset, collate_fn, transform)
    try:
        view, members = see_through(dataset)
    except UnknownDatasetError:
        return _recorded(dataset, collate_fn) if takes_over and transform is None else as_it_is
    are_ours = all(member.is_ours for member in members)
    if not (takes_over or are_ours):
        return as_it_is
    user_code = any(member.target_transform is not None for member in members)
    files = functools.partial(
        FileSource, dataset, collate_fn, view=view, members=members, runs_user_code=user_code
    )
    if all(member.transform is None for member in members):
        if transform is None and not are_ours:  # It gives PIL images, which its collate_fn must be expecting.
            return _recorded(dataset, collate_fn)
        pairs = {tuple(getattr(member.dataset, "keypoint_pairs", ())) or None for member in members}
        fills = {getattr(member.dataset, "mask_fill", None) for member in members} - {None}
        known: dict[str, set[Any]] = {"keypoint_pairs": pairs, "void": fills}
        return files(transform or Compose([]), options={n: v.pop() for n, v in known.items() if len(v) == 1})

    try:
        chain, form = _translate(members, ends_chain=transform is None)
    except UntranslatableError as error:
        if transform is None:
            return _recorded(dataset, collate_fn)
        advice = "Remove or replace that step; Kornia's modules can stand in the loader's transform=."
        return replace(as_it_is, obstacle=f"In the dataset's transform, {error}. {advice}")
    has_class_labels = all(member.has_class_labels for member in members)
    if transform is None:
        # A chain with a subclass of our transforms, or with `Views`, was not written for torch's loader.
        at_fetch = chain._is_all_ours() and not chain._has_views()
        at_fetch &= not (has_class_labels and collate_fn is default_collate)
        facts: dict[str, Any] = {"runs_user_code": user_code or at_fetch, "collates_at_fetch": at_fetch}
        return files(chain, form=form, moves_targets=members[0].moves_targets, **facts)
    if has_class_labels:
        return files(Compose([chain, transform]))
    obstacle = "The dataset has a transform too. Move it into the loader's transform=."
    return replace(as_it_is, obstacle=obstacle)


def as_transform(given: Any) -> Transform:
    if isinstance(given, list | tuple):
        return Compose(given)
    return translate_for_loader(given) if library_of(given) else adopt(given)


def size_of(indices: Any, batched: bool) -> int:
    return len(indices) if batched and hasattr(indices, "__len__") else 1


def _recorded(dataset: Any, collate_fn: Any) -> Source:
    if (found := survey(dataset, collate_fn)).is_promising:
        return RecordedSource(dataset, collate_fn, survey=found, collates_at_fetch=True)
    return Source(dataset, collate_fn, obstacle=found.obstacle)


def _translate(members: list[Member], ends_chain: bool) -> tuple[Transform, Form]:
    chains, forms = [], set()
    for member in members:
        if member.transform is None:
            raise UntranslatableError(member.dataset, "has none, unlike the datasets that it is joined with")
        translated, form = translate_chain(member.transform, Form("PIL", torch.uint8))
        if not ends_chain:  # the loader's transform follows, and its default is float32
            translated._dtype = None
        chain = member.transform if isinstance(member.transform, Transform) else translated
        if ends_chain and form.container == "PIL":
            raise UntranslatableError(member.transform, "ends in a PIL image")
        chains.append(chain)
        forms.add((form.container, form.dtype, member.moves_targets))
    if len(forms) > 1:
        raise UntranslatableError(members[-1].transform, "gives another kind of sample than the others")
    shared = all(member.transform is members[0].transform for member in members)
    return chains[0] if shared else PerDataset(chains), form


def _items(dataset: Any, indices: Any, settings: HostSettings, call: Any = None) -> Any:
    """As torch's fetcher does, but a skipped image's error takes its item's place.

    `call` is given the dataset's method, the index, and the slot, which is `None` for a whole batch.
    """
    call = call or (lambda get, index, slot: get(index))
    if settings.batched and _fetches_in_bulk(dataset):
        try:
            return call(dataset.__getitems__, indices, None)
        except OSError as error:
            if not settings.skips or _as_image_error(error, indices) is None:
                raise
    items = []
    for slot, index in enumerate(indices if settings.batched else [indices]):
        try:
            items.append(call(dataset.__getitem__, index, slot))
        except OSError as error:
            if not settings.skips or (skipped := _as_image_error(error, index)) is None:
                raise
            items.append(skipped)
    return items if settings.batched else items[0]


def _fetches_in_bulk(dataset: Any) -> bool:
    """A plain `Subset` only asks its dataset for each sample in turn."""
    methods = ("__getitem__", "__getitems__")
    if all(getattr(type(dataset), name, None) is getattr(Subset, name) for name in methods):
        return _fetches_in_bulk(dataset.dataset)
    return bool(getattr(dataset, "__getitems__", None))


def _as_image_error(error: OSError, index: Any) -> ImageError | None:
    """For an error that is ours or Pillow's."""
    if isinstance(error, ImageError):
        return without_traceback(error)
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if not frame.f_globals.get("__name__", "").startswith("PIL."):
        return None
    name = error.filename or getattr(frame.f_locals.get("self"), "filename", None) or f"sample {index}"
    return ImageError(str(name), str(error))


def _loaded(item: Any) -> Any:
    """A lazy PIL image is not safe to load on two of our threads at once."""
    if isinstance(image := image_of(item), Image.Image):
        try:
            image.load()
        except OSError as error:
            return ImageError(str(getattr(image, "filename", "") or "a PIL image"), str(error))
    return item
