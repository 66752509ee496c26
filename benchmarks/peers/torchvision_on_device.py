"""torchvision v2 on the GPU: nvJPEG decodes a batch in one call, and the chain runs on each image.

Called on a whole batch, v2 would give all its images one draw. Boxes are moved on the host, and the pixels on
a side stream, because each of v2's small uploads would otherwise wait for the training step to end.
"""

import warnings

import torch
from torch import Tensor
from torch.utils.data import BatchSampler
from torchvision.io import ImageReadMode, decode_image, decode_jpeg, read_file

from gpuaug._cuda import SideStream
from gpuaug.bench.contenders import Job, split_targets, to_float
from gpuaug.bench.race import Entry
from gpuaug.bench.timing import Batches, Contender
from gpuaug.bench.torchvision_recipe import TorchvisionDataset

JPEG_START = [0xFF, 0xD8]


def decode(paths: list[str], device: torch.device) -> list[Tensor]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*deprecated")  # Since torchvision 0.29, in favour of TorchCodec.
        files = [read_file(path) for path in paths]
        if all(file[:2].tolist() == JPEG_START for file in files):
            return decode_jpeg(files, ImageReadMode.RGB, device)
        return [decode_image(file, ImageReadMode.RGB).to(device, non_blocking=True) for file in files]


def entry(job: Job) -> Entry:
    dataset = TorchvisionDataset(job.photos.samples, job.size)

    def start() -> Batches:
        stream = SideStream(job.device)
        beginning = stream.mark()
        for indices in BatchSampler(job.epoch(), job.batch_size, drop_last=True):
            photos = [job.photos.samples[index] for index in indices]
            with stream.working(beginning):
                decoded = decode([photo.path for photo in photos], job.device)
                images, boxes, labels = zip(*map(dataset.augment, decoded, photos), strict=True)
                batch, ready = to_float(torch.stack(images).contiguous()), stream.mark()
            stream.hand_over(ready, [batch])
            counts = [len(each) for each in labels]
            yield batch, split_targets(torch.cat(boxes), torch.cat(labels), counts, job.device)

    return [Contender("torchvision_on_device", f"torchvision on {job.device.type}", "peer", start)]
