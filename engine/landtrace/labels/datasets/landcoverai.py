"""LandCover.ai: images/, masks/, and lists that name 512 px tiles as SCENE_N."""

import re
from collections import defaultdict
from pathlib import Path

from landtrace.errors import InputError
from landtrace.labels.datasets.example import DataSet, Example, pairs
from landtrace.raster.grid import Box
from landtrace.raster.source import Source

NAMES = {0: "background", 1: "building", 2: "woodland", 3: "water", 4: "road"}
SPLITS = ("train", "val", "test")
TILE = 512
CREDIT = "LandCover.ai (Boguszewski et al.), CC BY-NC-SA 4.0"


def read(root: Path) -> DataSet | None:
    lists = {split: root / f"{split}.txt" for split in SPLITS if (root / f"{split}.txt").is_file()}
    if not (lists and (root / "images").is_dir() and (root / "masks").is_dir()):
        return None
    files = {image.stem: (image, mask) for image, mask in pairs(root / "images", root / "masks")}
    if (
        not any(re.fullmatch(r"[MN]-\d\d-\d+-[A-D]-[a-d]-\d-\d", stem) for stem in files)
        and len(lists) < 3
    ):
        return None
    numbers: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    listed_in: dict[tuple[str, int], Path] = {}
    for split, path in lists.items():
        if not (names := path.read_text("utf-8-sig", "replace").split()):
            raise InputError(f"{path} is empty; expected the names of tiles, as in SCENE_12.")
        for name in dict.fromkeys(names):
            match = re.fullmatch(r"([\w.-]+)_(\d+)", name, re.ASCII)
            if not match:
                raise InputError(f"{path} lists {name!r}; expected a tile's name, as in SCENE_12.")
            scene, number = match[1].casefold(), int(match[2])
            if listed_in.setdefault((scene, number), path) != path:
                raise InputError(
                    f"{listed_in[scene, number]} and {path.name} both list {name}, so the scores"
                    " would be too good. Keep it in one."
                )
            numbers[scene][split].append(number)
    examples = [
        Example(image, mask, _boxes(image, numbers[stem.casefold()]))
        for stem, (image, mask) in files.items()
    ]
    return DataSet("LandCover.ai", examples, NAMES, credits=[CREDIT])


def _boxes(image: Path, numbers: dict[str, list[int]]) -> dict[str, list[Box]]:
    """Tiles are counted row by row, the incomplete ones at the edges included."""
    with Source(image) as source:
        tiles = list(source.grid().box.split(TILE, TILE))
    if any(number >= len(tiles) for listed in numbers.values() for number in listed):
        raise InputError(f"The split lists name more tiles than the {len(tiles)} of {image}.")
    return {split: [tiles[n] for n in listed] for split, listed in numbers.items()}
