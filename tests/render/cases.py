"""One or more examples of every transform. `test_every_transform_has_a_case` keeps the list whole."""

from dataclasses import dataclass

import kornia.augmentation as K
import torch

from gpuaug import presets
from gpuaug import transforms as T


@dataclass
class Case:
    transform: object
    random: bool = True
    classes: bool = False
    """Takes class labels, not boxes."""
    by_boxes: bool = False
    """Looks at the boxes, and may drop one that still shows."""


def sized(*steps):
    return T.Compose([T.Resize((8, 10)), *steps])


CASES = {
    "resize-down": Case(T.Resize((4, 5)), random=False),
    "resize-up": Case(T.Resize((13, 18)), random=False),
    "resize-aliased": Case(T.Resize(5, antialias=False), random=False),
    "resize-nearest": Case(T.Resize((7, 12), "nearest"), random=False),
    "resize-bicubic": Case(T.Resize((7, 17), "bicubic"), random=False),
    "letterbox": Case(T.Letterbox(9, fill=(10, 120, 250)), random=False),
    "multi-scale": Case(T.MultiScale([6, 9]), random=False),
    "resized-crop": Case(T.RandomResizedCrop(7)),
    "center-crop": Case(T.CenterCrop((6, 14)), random=False),
    "crop": Case(T.RandomCrop(7, padding=2, pad_if_needed=True, fill=90)),
    "pad-edge": Case(T.Pad((1, 2), padding_mode="edge"), random=False),
    "pad-symmetric": Case(T.Pad(1, padding_mode="symmetric"), random=False, classes=True),
    "zoom-out": Case(T.RandomZoomOut(60, (1, 1.5))),
    "translate": Case(T.RandomTranslate(0.3, fill=200)),
    "scale": Case(T.RandomScale((0.5, 1.5), fill="edge")),
    "rotate": Case(T.RandomRotate(180, fill=(255, 0, 0))),
    "shear": Case(T.RandomShear(25, fill="edge")),
    "edge-jitter": Case(T.RandomEdgeJitter(0.3, fill="edge")),
    "flip": Case(T.RandomHorizontalFlip()),
    "flip-vertical": Case(T.RandomVerticalFlip()),
    "affine": Case(T.RandomAffine(30, (0.1, 0.1), (0.7, 1.3), 10, fill=50)),
    "rotation": Case(T.RandomRotation(40, "bilinear", expand=True, fill=128)),
    "perspective": Case(T.RandomPerspective(0.6, p=0.9, fill=30)),
    "elastic": Case(T.ElasticTransform(20, 2, fill=90)),
    "distortions": Case(
        T.OneOf(
            [
                T.RandomElasticDistortion((0.02, 0.05), 0.3, fill=(9, 99, 199)),
                T.RandomGridDistortion(3),
                T.RandomLensDistortion((-0.2, 0.5), fill="edge"),
            ]
        )
    ),
    "hue": Case(T.RandomHue(0.5)),
    "saturation": Case(T.RandomSaturation((0, 2))),
    "exposure": Case(T.RandomExposure((0.5, 2))),
    "gamma": Case(T.RandomGamma((0.4, 2.5))),
    "hsv": Case(T.RandomHSV(0.2)),
    "grey": Case(T.RandomGrayscale(0.5)),
    "jitter": Case(T.ColorJitter(0.4, 0.4, 0.4, 0.1)),
    "one-channel": Case(T.Grayscale(), random=False),
    "tones": Case(T.Compose([T.RandomSolarize(100), T.RandomPosterize(3), T.RandomInvert()])),
    "measured": Case(T.Compose([T.RandomAutocontrast(), T.RandomEqualize(), T.RandomChannelPermutation()])),
    "photometric": Case(T.RandomPhotometricDistort(p=0.8)),
    "rand-augment": Case(T.RandAugment(fill=(9, 99, 199))),
    "trivial-augment": Case(T.TrivialAugmentWide(interpolation="bilinear")),
    "auto-augment": Case(T.AutoAugment("svhn", "bicubic")),
    "augmix": Case(T.AugMix(mixture_width=2, chain_depth=1, interpolation="nearest"), classes=True),
    "normalize": Case(
        T.Compose([T.ToImage(), T.ToTensor(), T.Normalize((0.4, 0.5, 0.6), (0.5, 1, 2))]), random=False
    ),
    "to-dtype": Case(T.ToDtype(torch.float32, scale=True), random=False),
    "erase": Case(T.RandomErasing(0.9, value=(9, 99, 199))),
    "erase-noise": Case(T.RandomErasing(0.9, value="random")),
    "gaussian-blur": Case(T.GaussianBlur((5, 3), (0.4, 2))),
    "gaussian-noise": Case(T.GaussianNoise(0.02, 0.2)),
    "sharpness": Case(T.RandomAdjustSharpness(2)),
    "motion-blur": Case(T.RandomMotionBlur((2, 5))),
    "median-blur": Case(T.RandomMedianBlur((1, 5))),
    "clahe": Case(T.RandomCLAHE((1, 20), (1, 2), p=0.6)),
    "jpeg": Case(T.RandomJPEG((5, 95))),
    "filters": Case(T.Compose([T.FilterBoxes(0.1), T.SanitizeBoundingBoxes()]), random=False),
    "one-of": Case(T.OneOf([T.RandomRotate(30), T.RandomAffine(20), T.RandomHue(0.3)])),
    "apply": Case(T.RandomApply([T.RandomScale((0.6, 0.9), fill=99), T.RandomExposure((1.2, 1.5))])),
    "scale-jitter": Case(T.ScaleJitter((12, 9), (0.6, 1.4))),
    "shortest-size": Case(T.RandomShortestSize([5, 6, 7, 8, 9], 11)),
    "random-resize": Case(T.RandomResize(5, 10)),
    "fixed-size-crop": Case(T.FixedSizeCrop((13, 6), fill=77)),
    "pad-batch": Case(T.Compose([T.Letterbox(12, stride=3), T.PadBatch(5, fill=99)]), random=False),
    "turn": Case(T.Compose([T.RandomQuarterTurn(), T.RandomTranspose()])),
    "dropout": Case(T.CoarseDropout((1, 3), (0.1, 0.4), fill=(9, 99, 199))),
    "box-steps": Case(T.Compose([T.ClampBoundingBoxes(), T.ConvertBoundingBoxFormat("xyxy")]), random=False),
    "shrink-enlarge": Case(T.Compose([T.Resize((5, 6)), T.Resize((7, 8))]), random=False),
    "iou-crop": Case(T.RandomIoUCrop(sampler_options=(0, 0.3)), by_boxes=True),
    "views": Case(T.Views([T.RandomResizedCrop(6), *[T.RandomRotate(30)] * 2])),
    "mosaic": Case(T.Mosaic(10, fill=114)),
    "mixup": Case(sized(T.MixUp(num_classes=20)), classes=True),
    "cutmix": Case(sized(T.CutMix(num_classes=20)), classes=True),
    "detection-mixup": Case(sized(T.DetectionMixUp(alpha=1))),
    "detection-cutmix": Case(sized(T.DetectionCutMix()), random=False, by_boxes=True),
    "kornia-affine": Case(sized(K.RandomAffine(30, p=1))),
    "kornia-noise": Case(sized(K.RandomGaussianNoise(std=0.1, p=1), T.RandomHorizontalFlip())),
    "tiny_yolo": Case(presets.tiny_yolo(9)),
    "darknet": Case(presets.darknet(9)),
    "yolo": Case(presets.yolo(10)),
    "imagenet_train": Case(presets.imagenet_train(7)),
    "imagenet_eval": Case(presets.imagenet_eval(7), random=False),
    "ssd": Case(presets.ssd(16), by_boxes=True),
    "detr": Case(presets.detr(16)),
    "lsj": Case(presets.lsj(16)),
    "simclr": Case(presets.simclr(8)),
    "dino": Case(presets.dino(8, 6, local_views=1)),
    "letterbox_eval": Case(presets.letterbox_eval(9), random=False),
}
