"""torchtransform, which fuses the geometry into one resample and the colour into one matrix."""

import torch
import torchtransform as tt
from torch import Tensor

from benchmarks.peers.batched import padded_augmenter, visible_targets
from gpuaug.bench.contenders import Job, to_float
from gpuaug.bench.race import Entry
from gpuaug.bench.timing import Batch
from gpuaug.bench.torchvision_recipe import GAIN, HUE, SCALE, TRANSLATE


def entry(job: Job) -> Entry:
    chain = tt.Compose(
        tt.Resize((job.size, job.size)),
        tt.Translate((-TRANSLATE, TRANSLATE), (-TRANSLATE, TRANSLATE), relative=True),
        tt.Scale(SCALE),
        tt.HorizontalFlip(),
        tt.Hue((-HUE, HUE)),
        tt.Saturation(GAIN),
        tt.Brightness(GAIN),
    )

    @torch.no_grad()
    def augment(images: Tensor, boxes: Tensor, labels: Tensor) -> Batch:
        images, boxes = chain(to_float(images), tt.Boxes(boxes))
        return images, visible_targets(boxes, labels, job.size, job.device)

    return padded_augmenter(job, "torchtransform", "torchtransform", augment)
