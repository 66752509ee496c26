"""Clips from video files. TorchCodec decodes them in the workers, and gpuaug gives each clip one draw.

Run: python examples/augment_videos.py UCF-101
It needs `pip install torchcodec`, and FFmpeg's libraries.
"""

import argparse
from pathlib import Path

import torch
from torchcodec.decoders import VideoDecoder
from torchcodec.samplers import clips_at_random_indices

import gpuaug
from gpuaug import transforms as T

SUFFIXES = (".avi", ".mkv", ".mov", ".mp4", ".webm")


class VideoFolder(torch.utils.data.Dataset):
    """One folder of videos for each class. An item is a random (T, C, H, W) clip, and its class."""

    def __init__(self, root: Path, frames: int, stride: int) -> None:
        self.paths = sorted(path for path in root.glob("*/*") if path.suffix.lower() in SUFFIXES)
        self.classes = sorted({path.parent.name for path in self.paths})
        self.sampling = {"num_frames_per_clip": frames, "num_indices_between_frames": stride}

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path = self.paths[index]
        clips = clips_at_random_indices(VideoDecoder(path), **self.sampling)
        return clips.data[0], self.classes.index(path.parent.name)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with one folder of videos for each class")
    parser.add_argument("--frames", type=int, default=16)
    parser.add_argument("--stride", type=int, default=2)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args(arguments)
    if not (videos := VideoFolder(options.data, options.frames, options.stride)):
        parser.error(f"{options.data} has no folders of videos")

    transform = T.Compose(
        [
            T.RandomResizedCrop(options.size, scale=(0.4, 1)),
            T.RandomHorizontalFlip(),
            T.ColorJitter(0.4, 0.4, 0.4),
            T.Normalize((0.45, 0.45, 0.45), (0.225, 0.225, 0.225)),
        ]
    )
    loader = gpuaug.DataLoader(videos, 8, shuffle=True, num_workers=options.workers, transform=transform)
    for clips, labels in loader:
        # torchvision's video models take clips.transpose(1, 2).
        print(f"Clips of shape {tuple(clips.shape)} on {clips.device}, of the classes {labels.tolist()}")


if __name__ == "__main__":
    main()
