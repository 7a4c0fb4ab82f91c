"""Training's pixels a second, beside a plain float32 DataLoader loop on the same network."""

import csv
import time
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import torch
from torch.utils.data import DataLoader, Dataset

import landtrace
from benchmarks.measure import Bench, report
from landtrace.networks import build_network
from landtrace_training.architectures import ARCHITECTURES
from landtrace_training.recipe import load_recipe

WARM_UP = 4


class Crops(Dataset[Any]):
    """Random flipped crops, read from the GeoTIFFs as they are needed."""

    def __init__(self, folder: Path, side: int, count: int) -> None:
        self.images, self.side, self.count = (
            sorted((folder / "images").glob("pardubice*")),
            side,
            count,
        )

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        rng = np.random.default_rng(index)
        path = self.images[rng.integers(len(self.images))]
        with (
            rasterio.open(path) as image,
            rasterio.open(path.parents[1] / "masks" / path.name) as mask,
        ):
            window = [
                (start, start + self.side)
                for start in rng.integers(np.subtract(image.shape, self.side))
            ]
            pixels, labels = image.read(window=tuple(window)), mask.read(1, window=tuple(window))
        flips = [axis for axis in (-1, -2) if rng.random() < 0.5]
        return torch.from_numpy(pixels).flip(flips) / 255, torch.from_numpy(labels).flip(
            flips
        ).long()


def throughput(bench: Bench) -> None:
    """The default recipe's batches, with all of its augmentation, against flips only."""
    folder, table = bench.real("val"), load_recipe("default").sampling
    gpu = torch.cuda.is_available()
    steps, pixels = 200 if gpu else 16, table.batch_size * table.crop_size**2 / 1e6
    for name in ("msnet", "mfpinet", "unet"):
        arch, device = ARCHITECTURES[name], "cuda" if gpu else "cpu"
        network = build_network(arch.network, 3, 3, arch.settings).to(device)
        optimiser = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad])
        crops, ends = Crops(folder, table.crop_size, steps * table.batch_size), []
        for images, labels in DataLoader(crops, table.batch_size, num_workers=4 * gpu):
            loss = torch.nn.functional.cross_entropy(network(images.to(device)), labels.to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()
            ends.append(time.perf_counter())
        changes = ["validation.times=1", "validation.megapixels=0.1", "model.pixel_size=0.5"]
        options: dict[str, Any] = {"arch": name, "steps": steps, "classes": "1=building,2=water"}
        log = landtrace.train(
            folder, bench.folder / "m.safetensors", changes=changes, **options
        ).log
        with log.open() as file:
            ours = [float(row["seconds"]) for row in csv.DictReader(file)]
        plain, fast = (pixels / float(np.median(np.diff(t[WARM_UP:]))) for t in (ends, ours))
        report(
            name,
            f"plain {plain:.2f} Mpx/s",
            f"Landtrace {fast:.2f} Mpx/s",
            f"{fast / plain:.1f} times",
        )
