"""Well-known recipes. Each returns a `Compose`, and passes its other keywords on to it."""

from typing import Any

from gpuaug import transforms as T
from gpuaug.errors import ArgumentError
from gpuaug.plan.plan import Fill, Plan
from gpuaug.plan.program import Colour
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._colour import ColourTransform
from gpuaug.transforms._detection import RandomSizeCrop

__all__ = [
    "darknet",
    "detr",
    "dino",
    "imagenet_eval",
    "imagenet_train",
    "letterbox_eval",
    "lsj",
    "simclr",
    "ssd",
    "tiny_yolo",
    "yolo",
]

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MEAN_COLOUR = (123, 117, 104)
_YOLO_GREY = 114
_LEAST_ZOOM = 0.01  # `scale=1` would reach down to nothing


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


class _UntilEpoch(T.Compose):
    """Steps that are left out from an epoch on."""

    def __init__(self, transforms: list[T.Transform], epoch: int) -> None:
        super().__init__(transforms)
        self.epoch = epoch

    def _plan(self, plan: Plan, draws: T.Draws) -> None:
        if plan.epoch < self.epoch:
            super()._plan(plan, draws)


class _SwapRedAndBlue(ColourTransform):
    def _plan_chosen(self, plan: Plan, draws: T.Draws) -> None:
        if plan.channels == 3:
            plan.recolour(Colour.PICK, 2, 1, 0)


def yolo(
    size: int = 640,
    mosaic_until_epoch: int | None = None,
    *,
    mosaic: float = 1.0,
    scale: float | tuple[float, float] = 0.5,
    translate: float = 0.1,
    degrees: float = 0.0,
    shear: float = 0.0,
    perspective: float = 0.0,
    mixup: float = 0.0,
    cutmix: float = 0.0,
    copy_paste: float = 0.0,
    copy_paste_mode: str = "flip",
    hsv_h: float = 0.015,
    hsv_s: float = 0.7,
    hsv_v: float = 0.4,
    flipud: float = 0.0,
    fliplr: float = 0.5,
    bgr: float = 0.0,
    min_visibility: float = 0.1,
    **options: Any,
) -> T.Compose:
    """Today's YOLO recipe. The settings have the names, meanings and defaults that Ultralytics gives them.

    `mosaic_until_epoch=epochs - 10` stops all mixing ten epochs before the end, as its `close_mosaic` does.
    An object is dropped when less than `min_visibility` of it shows.
    """
    shares = {"mosaic": mosaic, "mixup": mixup, "cutmix": cutmix, "flipud": flipud, "fliplr": fliplr}
    for name, share in {
        **shares,
        "copy_paste": copy_paste,
        "bgr": bgr,
        "hsv_h": hsv_h,
        "hsv_s": hsv_s,
        "hsv_v": hsv_v,
    }.items():
        arguments.number(name, share, 0, 1)
    least, most = arguments.span("scale", scale, 0, around=1)
    keep = T.FilterBoxes(min_size=2, min_visibility=min_visibility, max_aspect=100)

    # A step that is off is left out, so that the others keep their draws.
    pastings = {"flip": T.CopyPaste(copy_paste), "mixup": T.CopyPaste(copy_paste, "batch", p=copy_paste)}
    if copy_paste_mode not in pastings:
        raise ArgumentError(f"copy_paste_mode must be one of {tuple(pastings)}, not {copy_paste_mode!r}")
    mixers: list[T.Transform] = [keep, pastings[copy_paste_mode]] if copy_paste else []
    mixers += [T.DetectionMixUp(p=mixup)] if mixup else []
    mixers += [keep, T.DetectionCutMix(cutmix)] if cutmix else []  # a dropped object is in nobody's way
    if mixers and mosaic_until_epoch is not None:
        mixers = [_UntilEpoch(mixers, mosaic_until_epoch)]
    steps = [
        T.Mosaic(
            size,
            center=(0, 1),
            scale=(max(least, _LEAST_ZOOM), most),
            translate=translate,
            degrees=degrees,
            shear=shear,
            perspective=perspective,
            fill=_YOLO_GREY,
            p=mosaic,
            until_epoch=mosaic_until_epoch,
        ),
        *mixers,
        T.RandomHSV(min(hsv_h, 0.5), hsv_s, hsv_v),  # half a turn either way is every hue
        *([T.RandomVerticalFlip(flipud)] if flipud else []),
        T.RandomHorizontalFlip(fliplr),
        *([_SwapRedAndBlue(bgr)] if bgr else []),
        keep,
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


class _ZoomOutInLevels(T.RandomZoomOut):
    """Its fill is from 0 to 255 for float images too."""

    def _background(self, plan: Plan) -> Fill:
        return arguments.unit_fill(plan, self.fill)


def ssd(size: int = 300, **options: Any) -> T.Compose:
    """SSD's colour changes, zoom out, IoU crop and flip, as in torchvision's references; then a stretch."""
    steps = [
        T.RandomPhotometricDistort(),
        _ZoomOutInLevels(_MEAN_COLOUR),
        T.RandomIoUCrop(),
        T.RandomHorizontalFlip(),
        T.Resize((size, size)),
        T.SanitizeBoundingBoxes(),
    ]
    return T.Compose(steps, **options)


def detr(size: int = 800, **options: Any) -> T.Compose:
    """DETR's flip, crop and scales, ImageNet's normalisation, and padding with a pixel mask.

    `size` is the longest that a shorter side gets. All of the recipe's other lengths scale with it.
    """

    def scaled(*lengths: int) -> list[int]:
        return [max(round(length * size / 800), 1) for length in lengths]

    crop = [T.RandomShortestSize(scaled(400, 500, 600)), RandomSizeCrop(*scaled(384, 600))]
    steps = [
        T.RandomHorizontalFlip(),
        T.RandomApply(crop),
        T.RandomShortestSize(scaled(*range(480, 801, 32)), scaled(1333)[0]),
        T.Normalize(_IMAGENET_MEAN, _IMAGENET_STD),
        T.PadBatch(),
    ]
    return T.Compose(steps, **options)


def lsj(size: int = 1024, **options: Any) -> T.Compose:
    """Large-scale jitter: a scale of 0.1 to 2, a crop or padding to the square, and a flip."""
    steps = [
        T.ScaleJitter((size, size)),
        T.FixedSizeCrop(size, fill=_MEAN_COLOUR),
        T.RandomHorizontalFlip(),
        T.SanitizeBoundingBoxes(),
    ]
    return T.Compose(steps, **options)


def _blur(size: int, p: float) -> T.Transform:
    # 13 taps reach three times the largest sigma. Reflection needs an image wider than that reach.
    return T.RandomApply([T.GaussianBlur(min(13, 2 * size - 1))], p)


def simclr(size: int = 224, **options: Any) -> T.Compose:
    """SimCLR's two views: crop, flip, strong colour jitter, grey and blur; then ImageNet's normalisation."""
    view = [
        T.RandomResizedCrop(size),
        T.RandomHorizontalFlip(),
        T.RandomApply([T.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
        T.RandomGrayscale(0.2),
        _blur(size, 0.5),
    ]
    return T.Compose([T.Views([view] * 2), T.Normalize(_IMAGENET_MEAN, _IMAGENET_STD)], **options)


def dino(size: int = 224, local_size: int | None = None, local_views: int = 8, **options: Any) -> T.Compose:
    """DINO's two global views, then its local ones, with ImageNet's normalisation.

    By default `local_size` is 3/7 of `size`, which is 96 for 224.
    """

    def view(side: int, scale: tuple[float, float], blurs: float) -> list[T.Transform]:
        return [
            T.RandomResizedCrop(side, scale, interpolation="bicubic"),
            T.RandomHorizontalFlip(),
            T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            T.RandomGrayscale(0.2),
            _blur(side, blurs),
        ]

    local = view(max(size * 3 // 7, 1) if local_size is None else local_size, (0.05, 0.4), 0.5)
    views = [
        view(size, (0.4, 1), 1.0),
        [*view(size, (0.4, 1), 0.1), T.RandomSolarize(128, 0.2)],
        *[local] * arguments.whole("local_views", local_views, 0),
    ]
    return T.Compose([T.Views(views), T.Normalize(_IMAGENET_MEAN, _IMAGENET_STD)], **options)
