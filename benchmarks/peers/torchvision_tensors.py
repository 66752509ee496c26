"""torchvision v2 on uint8 tensors from its own decoder. The baseline is the same chain on PIL images."""

from torch import Tensor
from torchvision.io import ImageReadMode, decode_image

from gpuaug.bench.contenders import Job, on_torch_loader
from gpuaug.bench.race import Entry
from gpuaug.bench.torchvision_recipe import TorchvisionDataset


def read(path: str) -> Tensor:
    return decode_image(path, mode=ImageReadMode.RGB)


def entry(job: Job) -> Entry:
    dataset = TorchvisionDataset(job.photos.samples, job.size, read)
    return on_torch_loader(job, "torchvision_tensors", "torchvision on tensors", dataset)
