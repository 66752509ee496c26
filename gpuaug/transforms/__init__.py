"""Batch-wise transforms, for the loader's `transform=` or to call on tensors.

A name that torchvision has comes with torchvision's arguments, defaults and numbers, drawn for each sample.
"""

from gpuaug.plan.draws import Draws
from gpuaug.plan.matrices import affine_matrix
from gpuaug.transforms._base import Transform
from gpuaug.transforms._colour import (
    ColorJitter,
    RandomExposure,
    RandomGamma,
    RandomGrayscale,
    RandomHSV,
    RandomHue,
    RandomSaturation,
)
from gpuaug.transforms._compose import Compose, OneOf, RandomApply
from gpuaug.transforms._crop import CenterCrop, Pad, RandomCrop, RandomZoomOut
from gpuaug.transforms._detail import (
    GaussianBlur,
    GaussianNoise,
    RandomAdjustSharpness,
    RandomCLAHE,
    RandomJPEG,
    RandomMedianBlur,
    RandomMotionBlur,
)
from gpuaug.transforms._detection import FixedSizeCrop, PadBatch, RandomIoUCrop
from gpuaug.transforms._distortions import (
    ElasticTransform,
    RandomElasticDistortion,
    RandomGridDistortion,
    RandomLensDistortion,
)
from gpuaug.transforms._dropout import CoarseDropout
from gpuaug.transforms._filters import (
    ClampBoundingBoxes,
    ConvertBoundingBoxFormat,
    FilterBoxes,
    SanitizeBoundingBoxes,
)
from gpuaug.transforms._geometry import (
    GeometricTransform,
    RandomEdgeJitter,
    RandomHorizontalFlip,
    RandomQuarterTurn,
    RandomRotate,
    RandomScale,
    RandomShear,
    RandomTranslate,
    RandomTranspose,
    RandomVerticalFlip,
)
from gpuaug.transforms._mixing import CutMix, DetectionCutMix, DetectionMixUp, MixUp, Mosaic
from gpuaug.transforms._pasting import CopyPaste
from gpuaug.transforms._policies import AugMix, AutoAugment, RandAugment, TrivialAugmentWide
from gpuaug.transforms._resize import (
    Letterbox,
    MultiScale,
    RandomResize,
    RandomResizedCrop,
    RandomShortestSize,
    Resize,
    ScaleJitter,
)
from gpuaug.transforms._tones import (
    Grayscale,
    RandomAutocontrast,
    RandomChannelPermutation,
    RandomEqualize,
    RandomInvert,
    RandomPhotometricDistort,
    RandomPosterize,
    RandomSolarize,
)
from gpuaug.transforms._values import Normalize, RandomErasing, ToDtype, ToImage, ToTensor
from gpuaug.transforms._views import Views
from gpuaug.transforms._warp import RandomAffine, RandomPerspective, RandomRotation

__all__ = [
    "AugMix",
    "AutoAugment",
    "CenterCrop",
    "ClampBoundingBoxes",
    "CoarseDropout",
    "ColorJitter",
    "Compose",
    "ConvertBoundingBoxFormat",
    "CopyPaste",
    "CutMix",
    "DetectionCutMix",
    "DetectionMixUp",
    "Draws",
    "ElasticTransform",
    "FilterBoxes",
    "FixedSizeCrop",
    "GaussianBlur",
    "GaussianNoise",
    "GeometricTransform",
    "Grayscale",
    "Letterbox",
    "MixUp",
    "Mosaic",
    "MultiScale",
    "Normalize",
    "OneOf",
    "Pad",
    "PadBatch",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomCLAHE",
    "RandomChannelPermutation",
    "RandomCrop",
    "RandomEdgeJitter",
    "RandomElasticDistortion",
    "RandomEqualize",
    "RandomErasing",
    "RandomExposure",
    "RandomGamma",
    "RandomGrayscale",
    "RandomGridDistortion",
    "RandomHSV",
    "RandomHorizontalFlip",
    "RandomHue",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomJPEG",
    "RandomLensDistortion",
    "RandomMedianBlur",
    "RandomMotionBlur",
    "RandomPerspective",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomQuarterTurn",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotate",
    "RandomRotation",
    "RandomSaturation",
    "RandomScale",
    "RandomShear",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomTranslate",
    "RandomTranspose",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "SanitizeBoundingBoxes",
    "ScaleJitter",
    "ToDtype",
    "ToImage",
    "ToTensor",
    "Transform",
    "TrivialAugmentWide",
    "Views",
    "affine_matrix",
]
