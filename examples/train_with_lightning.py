"""Train tiny-YOLO with Lightning, on one device or many. The loader goes to `fit` as any other would.

    python examples/train_with_lightning.py VOCdevkit/VOC2007

The model and the loss are the benchmark's own, and not public: copy them if you build on this script.
"""

import argparse

import lightning
import torch

import gpuaug
from gpuaug.bench.loss import yolo_loss
from gpuaug.bench.model import TinyYolo


class Detector(lightning.LightningModule):
    def __init__(self, classes: int, size: int, width: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = TinyYolo(classes, size, grid=size // 64, width=width, head="conv")

    def training_step(self, batch: tuple[torch.Tensor, list[dict]]) -> torch.Tensor:
        images, targets = batch
        loss = yolo_loss(self.network(images), targets, images.shape[-1])
        self.log("loss", loss, prog_bar=True, batch_size=len(images))
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset with boxes, in any format that gpuaug reads")
    parser.add_argument("--images", help="its images, if they are not where its labels say")
    parser.add_argument("--split", default="train", help='"" if the dataset has no splits')
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--size", type=int, default=448, help="a multiple of 64")
    parser.add_argument("--width", type=float, default=1.0, help="a factor on the number of filters")
    parser.add_argument("--out", default="runs/lightning")
    options = parser.parse_args(arguments)
    if options.size % 64:
        parser.error("--size must be a multiple of 64")

    try:
        train(parser, options)
    except gpuaug.Error as error:
        parser.exit(1, f"error: {error}\n")


def train(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    dataset = gpuaug.datasets.load(options.data, split=options.split or None, images=options.images)
    if not (isinstance(target := dataset[0][1], dict) and "boxes" in target):
        parser.error(f"{options.data} has no boxes")
    augment = gpuaug.presets.tiny_yolo(options.size)
    loader = gpuaug.DataLoader(dataset, batch_size=18, shuffle=True, transform=augment)
    trainer = lightning.Trainer(max_epochs=options.epochs, default_root_dir=options.out)
    trainer.fit(Detector(len(dataset.classes), options.size, options.width), loader)


if __name__ == "__main__":
    main()
