"""torchvision's affine and perspective warps, with its draws, its filters and its blended rims."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuaug.plan import matrices, polygons
from gpuaug.plan.draws import Draws
from gpuaug.plan.matrices import affine_matrix
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Rim
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Colour, Range
from gpuaug.transforms._base import RandomTransform
from gpuaug.transforms._geometry import checked_matrices


class _Warp(RandomTransform):
    def __init__(
        self, interpolation: Any, fill: Colour, center: Sequence[float] | None = None, p: float = 1.0
    ) -> None:
        super().__init__(p)
        self.interpolation = arguments.interpolation(interpolation, ("nearest", "bilinear"))
        self.fill = arguments.torchvision_fill(fill)
        self.center = None if center is None else arguments.numbers("center", center, (2,))

    def _center(self, plan: Plan) -> tuple[Any, Any]:
        x, y = plan.size.T / 2 if self.center is None else self.center
        return x, y

    def _warp(self, plan: Plan, matrix: np.ndarray, size: np.ndarray | None = None) -> None:
        plan.warp(
            checked_matrices(matrix, plan, type(self).__name__),
            size,
            filter=arguments.filter_for(self.interpolation, antialias=False),
            fill=arguments.native_fill(plan, self.fill),
            rim=Rim.TORCHVISION if self.interpolation == "bilinear" else Rim.HARD,
        )


class RandomAffine(_Warp):
    """Rotate clockwise, translate, scale and shear about `center`, as torchvision does."""

    def __init__(
        self,
        degrees: float | Range,
        translate: Sequence[float] | None = None,
        scale: Range | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Any = "nearest",
        fill: Colour = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__(interpolation, fill, center)
        self.degrees = arguments.span("degrees", degrees, around=0)
        self.translate = None if translate is None else arguments.numbers("translate", translate, (2,), 0, 1)
        self.scale = None if scale is None else arguments.span("scale", scale, 0, open_ends=True)
        self.shear = None if shear is None else _shear(shear)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        reach = plan.size * (self.translate or (0, 0))
        shift_x, shift_y = np.rint(draws.uniform(-reach, reach, (2,))).T
        angle, scale = draws.uniform(*self.degrees), draws.uniform(*self.scale or (1, 1))
        shear, center = self.shear or (0, 0, 0, 0), self._center(plan)
        turn = affine_matrix(translate=(shift_x, shift_y), scale=(scale, scale), angle=-angle, center=center)
        along_x = affine_matrix(shear=(-draws.uniform(shear[0], shear[1]), 0), center=center)
        along_y = affine_matrix(shear=(0, -draws.uniform(shear[2], shear[3])), center=center)
        self._warp(plan, turn @ along_y @ along_x)


def _shear(shear: Any) -> tuple[float, ...]:
    both = arguments.is_sequence(shear) and len(shear) == 4
    x, y = (shear[:2], shear[2:]) if both else (shear, 0)
    return tuple(
        end for axis in (x, y) for end in arguments.span("shear", axis, -90, 90, open_ends=True, around=0)
    )


class RandomRotation(_Warp):
    """Rotate counter-clockwise about `center`, as torchvision does; `expand` grows the canvas to fit."""

    def __init__(
        self,
        degrees: float | Range,
        interpolation: Any = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Colour = 0,
    ) -> None:
        super().__init__(interpolation, fill, center)
        self.degrees = arguments.span("degrees", degrees, around=0)
        self.expand = expand

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        angle = draws.uniform(*self.degrees)
        matrix = affine_matrix(angle=angle, center=self._center(plan))
        if not self.expand:
            self._warp(plan, matrix)
            return
        # torchvision measures the frame under the inverse rotation, and keeps the canvas's middle in place.
        reach = polygons.bounds(matrices.move(np.linalg.inv(matrix), polygons.frames(plan.size)))
        reach = np.trunc(reach.round(6) * 1e4) / 1e4
        size = (np.ceil(reach[:, 2:]) - np.floor(reach[:, :2])).astype(np.int64)
        if self.center is None:
            size = np.where((angle % 180 == 90)[:, None], plan.size[:, ::-1], size)
        self._warp(plan, matrices.shift((size - plan.size) / 2) @ matrix, size)


class RandomPerspective(_Warp):
    """Pull each corner inwards by up to `distortion_scale` of half a side, as torchvision does.

    A draw that would fold the image over, which takes a large `distortion_scale`, leaves it as it is.
    """

    def __init__(
        self, distortion_scale: float = 0.5, p: float = 0.5, interpolation: Any = "bilinear", fill: Colour = 0
    ) -> None:
        super().__init__(interpolation, fill, p=p)
        self.distortion_scale = arguments.number("distortion_scale", distortion_scale, 0, 1)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        start = polygons.frames(plan.size - 1)
        choices = (self.distortion_scale * (plan.size // 2)).astype(np.int64) + 1
        end = start + draws.integers(choices[:, None], (4, 2)) * np.array(
            [[1, 1], [-1, 1], [-1, -1], [1, -1]]
        )
        matrix, convex = np.eye(3)[None].repeat(len(plan), axis=0), polygons.is_strictly_convex(end)
        matrix[convex] = matrices.homography(start[convex], end[convex]).round(13)
        matrix[(matrices.depth(matrix, polygons.frames(plan.size)) < 1e-3).any(axis=1)] = np.eye(3)
        self._warp(plan, matrix)
