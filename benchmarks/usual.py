"""The curriculum written the usual way: float32, a DataLoader, and Pillow on one image at a time."""

import random
import time

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from tailwise.data.examples import ImageSet
from tailwise.networks.backbones.resnet32 import ResNet32
from tailwise.settings import Settings
from tests.pillow_oracle import PILLOW


class Augmented(Dataset):
    """The images at `rows`, each at its own strength."""

    def __init__(self, pixels: np.ndarray, labels: np.ndarray, rows: np.ndarray, strengths: np.ndarray) -> None:
        self.pixels, self.labels, self.rows, self.strengths = pixels, labels, rows, strengths
        self.crop = transforms.Compose([transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()])
        self.normalise = transforms.Normalize(Settings().mean, Settings().std)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image, strength = self.crop(Image.fromarray(self.pixels[self.rows[index]])), int(self.strengths[index])
        for operation in random.choices(list(PILLOW.values()), k=strength):
            image = operation(image, strength, random.choice([-1, 1]))
        tensor, y, x = transforms.functional.to_tensor(image), random.randrange(32), random.randrange(32)
        tensor[:, max(0, y - 8) : y + 8, max(0, x - 8) : x + 8] = 0
        return self.normalise(tensor), self.labels[self.rows[index]]


class Usual:
    def __init__(self, data: ImageSet, device: torch.device, workers: int) -> None:
        torch.backends.cudnn.benchmark = True
        self.data, self.pixels, self.device, self.workers = data, data.values(), device, workers
        self.network = nn.Sequential(ResNet32(conv_shortcuts=False), nn.Linear(64, len(data.classes))).to(device)
        self.optimiser = torch.optim.SGD(self.network.parameters(), 0.02, momentum=0.9, weight_decay=2e-4)
        self.log_prior = torch.tensor(np.log(data.counts / len(data)), dtype=torch.float32, device=device)

    def _batches(self, rows: np.ndarray, strengths: np.ndarray):
        dataset = Augmented(self.pixels, self.data.labels, rows, strengths)
        for images, labels in DataLoader(dataset, 128, num_workers=self.workers, pin_memory=self.device.type == "cuda"):
            yield images.to(self.device, non_blocking=True), labels.to(self.device, non_blocking=True)

    def epoch(self, level: int, rng: np.random.Generator) -> dict[str, float]:
        started = time.perf_counter()
        strengths = np.repeat(np.arange(level + 1), 10 * np.arange(1, level + 2))
        rows = np.concatenate([rng.choice(rows, len(strengths)) for rows in self.data.rows_by_class()])
        self.network.eval()
        with torch.no_grad():
            probes = self._batches(rows, np.tile(strengths, len(self.data.classes)))
            torch.cat([self.network(images).argmax(1) == labels for images, labels in probes]).cpu()
        probed = time.perf_counter()

        self.network.train()
        total = torch.zeros((), device=self.device)
        for images, labels in self._batches(
            rng.permutation(len(self.data)), level * rng.integers(2, size=len(self.data))
        ):
            loss = F.cross_entropy(self.network(images) + self.log_prior, labels)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            total += loss.detach()
        total.item()
        return {"probe": probed - started, "train": time.perf_counter() - probed}
