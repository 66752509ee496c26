"""Several augmented views of each image, from one decode."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from gpuaug.errors import ArgumentError
from gpuaug.options import KEY_LISTS
from gpuaug.plan.draws import Draws, for_views
from gpuaug.plan.plan import Plan
from gpuaug.transforms._base import Transform
from gpuaug.transforms._compose import Compose, Step, _Container, adopt


class Views(_Container):
    """Give each image through every one of `transforms`, each with draws of its own.

    The batch's image becomes a list with a tensor for each view. Targets that move, such as boxes, become a
    list likewise, and the rest, such as class labels, stay as they are. In a `Compose`, the steps before this
    one are drawn once and shared by all views, and the steps after it are drawn for each view.

    Args:
        transforms: For each view a transform, or a list of steps. Repeats of one object, as in `[local] * 8`,
            are planned in one go.
    """

    def __init__(self, transforms: Iterable[Step | Sequence[Step]]) -> None:
        if not isinstance(transforms, Iterable) or not (chains := list(transforms)):
            raise ArgumentError(f"Views takes a list with a chain for each view, not {transforms!r}")
        distinct = {id(chain): chain for chain in chains}
        ours = {
            key: Compose(chain) if isinstance(chain, list | tuple) else adopt(chain)  # type: ignore[arg-type]
            for key, chain in distinct.items()
        }
        super().__init__([ours[id(chain)] for chain in chains])
        self._check_settings()

    def _plan(self, plan: Plan, draws: Draws) -> None:
        groups: dict[int, list[int]] = {}
        for number, chain in enumerate(self.transforms):
            groups.setdefault(number if plan.depends_on_batch else id(chain), []).append(number)
        plan.split([tuple(numbers) for numbers in groups.values()])
        for view in plan.views:
            self.transforms[view.numbers[0]]._plan(view.plan, for_views(draws, view.numbers))

    def _children(self) -> Sequence[Transform]:
        return list(dict.fromkeys(self.transforms))

    def _has_views(self) -> bool:
        return True

    def _plans_across_batches(self) -> bool:
        return False

    def _dtype_after(self, dtype: torch.dtype | None) -> torch.dtype | None:
        dtypes = {chain._dtype_after(dtype) for chain in self._children()}
        if len({each or torch.float32 for each in dtypes}) > 1:
            names = sorted(str(each or torch.float32) for each in dtypes)
            raise ArgumentError(f"all views must end in one dtype, but these end in {' and '.join(names)}")
        return next(filter(None, dtypes), None)

    def _detail_needed(self, size: np.ndarray) -> np.ndarray:
        needs = (chain._detail_needed(size) for chain in self._children())
        return np.max([np.ones(len(size)) if need is None else need for need in needs], axis=0)

    def _check_settings(self) -> None:
        """One view's keywords would otherwise override another's in silence."""
        common = self._options().given()
        for chain in self._children():
            for name, value in chain._options().given().items():
                if name not in KEY_LISTS and value != common[name]:
                    raise ArgumentError(
                        f"{name}= holds for all views, but one has {value!r} and another {common[name]!r}"
                    )
