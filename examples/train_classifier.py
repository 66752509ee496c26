"""An ordinary torchvision training script, in which one import has changed.

Run: python examples/train_classifier.py imagenette/train
"""

import argparse

import torch
from torchvision.datasets import ImageFolder
from torchvision.models import resnet18
from torchvision.transforms import v2

from gpuaug import DataLoader  # was: from torch.utils.data import DataLoader


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="a folder with one folder of images for each class")
    parser.add_argument("--images", help="the same, since here the folders are the labels")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args(arguments)
    if not (options.data or options.images):
        parser.error("name the folder of images")
    try:
        train(options)
    except OSError as error:  # a missing folder, or a bad image
        parser.exit(1, f"error: {error}\n")


def train(options: argparse.Namespace) -> None:
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(options.size),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    dataset = ImageFolder(options.images or options.data, transform=transform)
    loader = DataLoader(dataset, batch_size=64, shuffle=True, num_workers=options.workers)
    print(loader)

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = resnet18(num_classes=len(dataset.classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for epoch in range(options.epochs):
        correct = torch.zeros((), device=device)
        for images, labels in loader:
            images, labels = images.to(device), labels.to(device)
            scores = model(images)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
            correct += (scores.argmax(1) == labels).sum()
        print(f"Epoch {epoch + 1}: training accuracy {correct.item() / len(dataset):.1%}")


if __name__ == "__main__":
    main()
