"""Miniatures of the papers' data sets, laid out as they are downloaded."""

import numpy as np

from tests.scenes import blobs, painted, write

ISPRS = np.array(
    [(255, 255, 255), (0, 0, 255), (0, 255, 255), (0, 255, 0), (255, 255, 0), (255, 0, 0)], np.uint8
)
BARE = {"transform": None, "crs": None, "compress": "deflate"}


def _isprs(seed, side, eroded):
    classes = blobs((side, side), seed, 32) + 3 * (blobs((side, side), seed + 99, 48) == 1).astype(
        np.uint8
    )
    colours = ISPRS[classes].transpose(2, 0, 1)
    if eroded:
        colours[:, ::32] = 0
    return painted(classes % 3), colours


def vaihingen(root, side=640):
    for area, folder, suffix in ((1, "gts_for_participants", ""), (2, "eroded", "_noBoundary")):
        image, labels = _isprs(area, side, suffix)
        write(
            root / "ISPRS_semantic_labeling_Vaihingen/top" / f"top_mosaic_09cm_area{area}.tif",
            image,
            **BARE,
        )
        write(root / folder / f"top_mosaic_09cm_area{area}{suffix}.tif", labels, **BARE)
    return root


def potsdam(root, side=640):
    for seed, tile in enumerate(("4_12", "2_13")):
        image, labels = _isprs(seed, side, False)
        labels[:, :10, :10] = np.array([252, 255, 0])[:, None, None]  # off the palette, as in 6_7
        write(root / "2_Ortho_RGB" / f"top_potsdam_{tile}_RGB.tif", image, **BARE)
        write(root / "5_Labels_all" / f"top_potsdam_{tile}_label.tif", labels, **BARE)
    return root


def landcoverai(root):
    """One scene of 2 by 2 whole tiles and incomplete ones, which count: tile 3 starts the
    second row.
    """
    classes = blobs((1050, 1100), size=40)
    labels = np.array([0, 1, 3], np.uint8)[classes]
    labels[(classes == 0) & (blobs(classes.shape, 5, 60) == 1)] = 2
    labels[(classes == 0) & (blobs(classes.shape, 6, 20) == 2)] = 4
    write(root / "images/N-33-60-D-c-4-2.tif", painted(classes))
    write(root / "masks/N-33-60-D-c-4-2.tif", labels)
    for split, numbers in {"train": [0, 1], "val": [3], "test": [4]}.items():
        (root / f"{split}.txt").write_text("".join(f"N-33-60-D-c-4-2_{n}\n" for n in numbers))
    return root


def massachusetts(root, original=True):
    for seed, split in enumerate(("train", "valid" if original else "val", "test")):
        built = blobs((300, 300), seed) == 1
        colour = np.array([255, 0, 0] if original else [255, 255, 255], np.uint8)
        images, masks = (
            (f"{split}/sat", f"{split}/map")
            if original
            else (f"tiff/{split}", f"tiff/{split}_labels")
        )
        write(root / images / f"2267891{seed}_15.tiff", painted(built.view(np.uint8)), **BARE)
        write(root / masks / f"2267891{seed}_15.tif", built * colour[:, None, None], **BARE)
    return root
