"""Decides how much of a loader's work we take over."""

import dis
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import Dataset

from gpuaug.interop.chains import library_of, translate_chain, translate_for_loader
from gpuaug.interop.torchvision import Member, UnknownDatasetError, see_through
from gpuaug.interop.translator import Form, UntranslatableError
from gpuaug.loader.released import was_accelerated
from gpuaug.takeover import causes
from gpuaug.takeover.snapshot import names_in
from gpuaug.takeover.survey import Survey, survey
from gpuaug.transforms._base import Transform
from gpuaug.transforms._compose import Compose, PerDataset, adopt


@dataclass(frozen=True)
class Route:
    dataset: Any
    """What samples are taken from: the user's dataset, or an undecoded view of it."""
    transform: Transform | None
    """`None` leaves the batches to torch, unless the items turn out to hold undecoded images."""
    known: bool = False
    runs_user_code: bool = True
    """If not, torch only picks the samples, and the host half fetches them."""
    translated: Form | None = None
    """Set when the dataset's own transform is all there is: batches then keep torch's structure."""
    moves_targets: bool = True
    obstacle: str | None = None
    """Why images that could have been accelerated are not."""
    on_host: bool = False
    """Without a `device=`, the batches stay on the host, as torch's do."""
    survey: Survey | None = None
    """Set when the dataset's `__getitem__` runs with its chains recorded."""
    keypoint_pairs: tuple[tuple[int, int], ...] | None = None
    """Those that our datasets know, for a chain that names none."""
    mask_fill: int | None = None
    """Likewise, their masks' value to ignore."""

    @property
    def is_ours(self) -> bool:
        return self.transform is not None or self.survey is not None


def choose_route(dataset: Any, given: Any, takes_over: bool = True) -> Route:
    transform = None if given is None else as_transform(given)
    try:
        undecoded, members = see_through(dataset)
    except UnknownDatasetError:
        return _recorded(dataset) if takes_over and transform is None else Route(dataset, transform)
    user_code = any(member.target_transform is not None for member in members)
    are_ours = all(member.is_ours for member in members)
    if not (takes_over or are_ours):
        return Route(dataset, transform)
    if all(member.transform is None for member in members):
        if transform is None and not are_ours:
            return _recorded(dataset)  # it gives PIL images, which its collate_fn must be expecting
        pairs = {tuple(getattr(member.dataset, "keypoint_pairs", ())) for member in members}
        agreed = (pairs.pop() or None) if len(pairs) == 1 else None
        fills = {getattr(member.dataset, "mask_fill", None) for member in members} - {None}
        fill = fills.pop() if len(fills) == 1 else None
        return Route(
            undecoded, transform or Compose([]), True, user_code, keypoint_pairs=agreed, mask_fill=fill
        )

    try:
        chain, form = _translate(members, ends_chain=transform is None)
    except UntranslatableError as error:
        if transform is None:
            return _recorded(dataset)
        advice = "Remove or replace that step; Kornia's modules can stand in the loader's transform=."
        return Route(dataset, transform, obstacle=f"In the dataset's transform, {error}. {advice}")
    is_released = all(was_accelerated(member.transform) for member in members)
    if transform is None:
        return Route(
            undecoded, chain, True, user_code, form, members[0].moves_targets, on_host=not is_released
        )
    # Joining a chain to the loader's changes the latter's draws.
    if is_released and all(member.has_class_labels for member in members):
        return Route(undecoded, Compose([chain, transform]), True, user_code)
    return Route(
        dataset, transform, obstacle="The dataset has a transform too. Move it into the loader's transform=."
    )


def minding_collate_fn(route: Route, dataset: Any, collate_fn: Any) -> Route:
    """We collate later and outside the workers, which breaks one that steers its dataset or worker."""
    code = getattr(collate_fn, "__code__", None)
    if code is None or not (route.on_host and route.is_ours):
        return route
    steers = isinstance(getattr(collate_fn, "__self__", None), Dataset) and any(
        instruction.opname == "STORE_ATTR" for instruction in dis.get_instructions(code)
    )
    if steers or "get_worker_info" in names_in(code):
        return Route(dataset, None, obstacle=causes.COLLATE_FN)
    return route


def as_transform(given: Any) -> Transform:
    if isinstance(given, list | tuple):
        return Compose(given)
    return translate_for_loader(given) if library_of(given) else adopt(given)


def _recorded(dataset: Any) -> Route:
    found = survey(dataset)
    if found.obstacle is not None or not found.is_promising:
        return Route(dataset, None, obstacle=found.obstacle)
    return Route(dataset, None, on_host=True, survey=found)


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
            raise UntranslatableError(
                member.transform, "ends in a PIL image, for want of ToTensor or ToImage"
            )
        chains.append(chain)
        forms.add((form.container, form.dtype, member.moves_targets))
    if len(forms) > 1:
        raise UntranslatableError(
            members[-1].transform, "gives another kind of sample than the joined datasets' do"
        )
    shared = all(member.transform is members[0].transform for member in members)
    return chains[0] if shared else PerDataset(chains), form
