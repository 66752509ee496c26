"""Well-known recipes. Each returns a `Compose`, and passes its other keywords on to it."""

from typing import Any

from gpuaug import transforms as T
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Colour
from gpuaug.transforms._colour import ColourTransform

__all__ = ["darknet", "imagenet_eval", "imagenet_train", "letterbox_eval", "tiny_yolo", "yolo"]

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_YOLO_GREY = 114


def tiny_yolo(size: int = 448, **options: Any) -> T.Compose:
    """YOLO v1's translation and scale (up to 20%), saturation and exposure (1.5 times); flip and hue."""
    steps = [
        T.Resize((size, size)),
        T.RandomTranslate(0.2),
        T.RandomScale((0.8, 1.2)),
        T.RandomHorizontalFlip(),
        T.RandomHue(0.1),
        T.RandomSaturation((1 / 1.5, 1.5)),
        T.RandomExposure((1 / 1.5, 1.5)),
    ]
    return T.Compose(steps, **options)


class _DarknetGain(ColourTransform):
    """Saturation and exposure, each times a factor from 0.75 to 1 that is inverted half the time."""

    def _plan_chosen(self, plan: Plan, draws: T.Draws) -> None:
        saturation, exposure = (draws.uniform(0.75, 1, (2,)) ** (2 * draws.integers(2, (2,)) - 1)).T
        plan.recolour(Colour.HUE_SATURATION, 0, saturation)
        plan.recolour(Colour.GAIN, exposure)


def darknet(size: int = 448, **options: Any) -> T.Compose:
    """Darknet's for `yolov1-tiny.cfg`: edge jitter, a stretch without antialiasing, flip and HSV.

    Saturation stops at 1 here, where Darknet clamps only the final RGB.
    """
    steps = [
        T.RandomEdgeJitter(0.2, fill="edge"),
        T.Resize((size, size), antialias=False),
        T.RandomHorizontalFlip(),
        T.RandomHue(0.1),
        _DarknetGain(),
        T.FilterBoxes(min_size=0.005 * size),
    ]
    return T.Compose(steps, **options)


def yolo(size: int = 640, mosaic_until_epoch: int | None = None, **options: Any) -> T.Compose:
    """Today's YOLO defaults: mosaic, scale, translation, HSV gain and flip.

    To stop mosaic ten epochs before the end, as YOLO does, pass `mosaic_until_epoch=epochs - 10`.
    """
    steps = [
        T.Mosaic(
            size,
            center=(0, 1),
            scale=(0.5, 1.5),
            translate=0.1,
            fill=_YOLO_GREY,
            until_epoch=mosaic_until_epoch,
        ),
        T.RandomHSV(0.015, 0.7, 0.4),
        T.RandomHorizontalFlip(),
        T.FilterBoxes(min_size=2, min_visibility=0.1, max_aspect=100),
    ]
    return T.Compose(steps, **options)


def letterbox_eval(size: int = 640, **options: Any) -> T.Compose:
    """A grey letterbox. It records the geometry, for `gpuaug.targets.restore_boxes`."""
    return T.Compose([T.Letterbox(size, fill=_YOLO_GREY)], **{"record_geometry": True, **options})


def imagenet_train(size: int = 224, **options: Any) -> T.Compose:
    """A random resized crop, a flip, and ImageNet's normalisation."""
    steps = [T.RandomResizedCrop(size), T.RandomHorizontalFlip(), T.Normalize(_IMAGENET_MEAN, _IMAGENET_STD)]
    return T.Compose(steps, **options)


def imagenet_eval(size: int = 224, **options: Any) -> T.Compose:
    """The central 87.5% (256 to 224), and ImageNet's normalisation."""
    steps = [T.Resize(round(size / 0.875)), T.CenterCrop(size), T.Normalize(_IMAGENET_MEAN, _IMAGENET_STD)]
    return T.Compose(steps, **options)
