"""A Kornia module's draws, taken without pixels, so that it need only run on the samples that it chose.

Left to itself, a module works on the whole batch and then discards the results of the others.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

Parameters = dict[str, Tensor]

# These draw nothing once they have their parameters, and treat each image by itself.
_SEPARABLE = {
    *("ColorJiggle", "ColorJitter", "RandomAutoContrast", "RandomBoxBlur", "RandomBrightness"),
    *("RandomChannelDropout", "RandomChannelShuffle", "RandomClahe", "RandomContrast", "RandomEqualize"),
    *("RandomErasing", "RandomGamma", "RandomGaussianBlur", "RandomGaussianIllumination"),
    *("RandomGaussianNoise", "RandomGrayscale", "RandomHue", "RandomInvert", "RandomJPEG"),
    *("RandomLinearCornerIllumination", "RandomLinearIllumination", "RandomMedianBlur", "RandomMotionBlur"),
    *("RandomPlanckianJitter", "RandomPlasmaBrightness", "RandomPlasmaContrast", "RandomPlasmaShadow"),
    *("RandomPosterize", "RandomRGBShift", "RandomRain", "RandomSaltAndPepperNoise", "RandomSaturation"),
    *("RandomSharpness", "RandomSnow", "RandomSolarize"),
    *("RandomElasticTransform", "RandomFisheye", "RandomThinPlateSpline"),
}


def skips_samples(step: Any) -> bool:
    """Whether `step` leaves some samples alone, and we can tell which without waiting for a device."""
    kind = type(step)
    is_known = kind.__module__.startswith("kornia.augmentation.") and kind.__name__ in _SEPARABLE
    return is_known and step.p * step.p_batch < 1 and step.device.type == "cpu"


def is_chosen(parameters: Parameters) -> np.ndarray:
    return parameters["batch_prob"].detach().cpu().float().numpy() > 0.5


def of_rows(parameters: Parameters, rows: np.ndarray) -> Parameters:
    """The parameters for a batch of just these rows."""
    count, taken = len(parameters["batch_prob"]), dict(parameters)
    if len(rows) == count:
        return taken
    if "ksize_factor" in taken:  # RandomMotionBlur gives everyone the size that one row drew
        taken["ksize_factor"] = taken["ksize_factor"][taken["idx"]].expand(count)
        taken["idx"] = torch.zeros_like(taken["idx"])
    for name, values in taken.items():
        if name not in ("order", "forward_input_shape") and values.shape[:1] == (count,):
            taken[name] = values[torch.from_numpy(rows)]
    if "batch_idx" in taken:  # RandomChannelDropout lists the rows' own numbers
        taken["batch_idx"] = parameters["batch_idx"][: len(rows)]
    shape = parameters["forward_input_shape"]
    return taken | {"forward_input_shape": torch.cat([torch.full_like(shape[:1], len(rows)), shape[1:]])}
