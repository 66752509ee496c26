"""Albumentations' steps, with its draws and its numbers. To add one, derive from `step.Step`."""

from gpuaug.interop.albumentations import colour, containers, crops, detail, distortions, values, warps
from gpuaug.interop.translator import Builder, Library

STEPS: dict[str, Builder] = {
    # Containers
    "Compose": containers.compose,
    "OneOf": containers.one_of,
    "OneOrOther": containers.one_or_other,
    "RandomOrder": containers.some_of,
    "Sequential": containers.sequential,
    "SomeOf": containers.some_of,
    # Crops, pads and resizes
    "CenterCrop": crops.CenterCrop.build,
    "Crop": crops.Crop.build,
    "LongestMaxSize": crops.LongestMaxSize.build,
    "Pad": crops.Pad.build,
    "PadIfNeeded": crops.PadIfNeeded.build,
    "RandomCrop": crops.RandomCrop.build,
    "RandomCropFromBorders": crops.RandomCropFromBorders.build,
    "RandomResizedCrop": crops.RandomResizedCrop.build,
    "RandomScale": crops.RandomScale.build,
    "RandomSizedCrop": crops.RandomSizedCrop.build,
    "Resize": crops.Resize.build,
    "SmallestMaxSize": crops.SmallestMaxSize.build,
    # Flips, turns and warps
    "Affine": warps.Affine.build,
    "D4": warps.D4.build,
    "HorizontalFlip": warps.HorizontalFlip.build,
    "Perspective": warps.Perspective.build,
    "RandomRotate90": warps.RandomRotate90.build,
    "Rotate": warps.Rotate.build,
    "SafeRotate": warps.SafeRotate.build,
    "ShiftScaleRotate": warps.ShiftScaleRotate.build,
    "SquareSymmetry": warps.D4.build,
    "Transpose": warps.Transpose.build,
    "VerticalFlip": warps.VerticalFlip.build,
    # Distortions
    "ElasticTransform": distortions.ElasticTransform.build,
    "GridDistortion": distortions.GridDistortion.build,
    "OpticalDistortion": distortions.OpticalDistortion.build,
    # Colour
    "ChannelDropout": colour.ChannelDropout.build,
    "ChannelShuffle": colour.ChannelShuffle.build,
    "ColorJitter": colour.ColorJitter.build,
    "Equalize": colour.Equalize.build,
    "HueSaturationValue": colour.HueSaturationValue.build,
    "InvertImg": colour.InvertImg.build,
    "Posterize": colour.Posterize.build,
    "RandomBrightnessContrast": colour.RandomBrightnessContrast.build,
    "RandomGamma": colour.RandomGamma.build,
    "RGBShift": colour.RGBShift.build,
    "Solarize": colour.Solarize.build,
    "ToGray": colour.ToGray.build,
    # Blur, noise and other detail
    "AdvancedBlur": detail.AdvancedBlur.build,
    "Blur": detail.Blur.build,
    "CLAHE": detail.CLAHE.build,
    "Defocus": detail.Defocus.build,
    "Emboss": detail.Emboss.build,
    "GaussianBlur": detail.GaussianBlur.build,
    "GaussNoise": detail.GaussNoise.build,
    "ImageCompression": detail.ImageCompression.build,
    "MedianBlur": detail.MedianBlur.build,
    "MotionBlur": detail.MotionBlur.build,
    "MultiplicativeNoise": detail.MultiplicativeNoise.build,
    "Sharpen": detail.Sharpen.build,
    # Dropout and conversions
    "CoarseDropout": values.CoarseDropout.build,
    "NoOp": values.NoOp.build,
    "Normalize": values.Normalize.build,
    "ToFloat": values.ToFloat.build,
    "ToTensorV2": values.ToTensorV2.build,
}

LIBRARY = Library("Albumentations", "albumentations", STEPS, container="array")
