"""Laying out tiles that are compressed already as a Cloud-Optimized GeoTIFF.

GDAL's own driver needs the whole raster before it starts. Here GDAL only makes the tags, on a
raster of one pixel. The layout is the one at https://gdal.org/drivers/raster/cog.html.
"""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

SUBFILE_TYPE, WIDTH, HEIGHT, TILE_OFFSETS, TILE_BYTES = 254, 256, 257, 324, 325
LONG, LONG8 = 4, 16
TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 16: 8}
GEOREFERENCING = {33550, 33922, 34264, 34735, 34736, 34737}
GDAL_METADATA = 42112
CLASSIC_BYTES = 2**32
STRUCTURE = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
FRAME = 8
"""The bytes of a tile's leader and trailer."""

Tags = dict[int, tuple[int, bytes]]
"""Each tag's type and value."""


@dataclass(frozen=True)
class Image:
    """The raster or one of its overviews, with the compressed `sizes` of its tiles, row by row."""

    shape: tuple[int, int]
    sizes: NDArray[np.int64]


def read_tags(tiff: bytes) -> Tags:
    """The first directory of a classic, little-endian TIFF."""
    (start,) = struct.unpack_from("<I", tiff, 4)
    tags = {}
    for index in range(*struct.unpack_from("<H", tiff, start)):
        entry = start + 2 + 12 * index
        code, kind, count, offset = struct.unpack_from("<HHII", tiff, entry)
        size = count * TYPE_BYTES[kind]
        place = offset if size > 4 else entry + 8
        tags[code] = kind, tiff[place : place + size]
    return tags


def write_cog(file: BinaryIO, tags: Tags, images: Sequence[Image], tiles: Iterable[bytes]) -> None:
    """`images` run from the largest to the smallest, and their `tiles` the other way round."""
    data = sum(int(image.sizes.sum()) + FRAME * image.sizes.size for image in images)
    big = len(_header(tags, images, 0, big=True)) + data >= CLASSIC_BYTES
    file.write(_header(tags, images, len(_header(tags, images, 0, big=big)), big=big))
    for tile in tiles:
        file.write(b"".join([len(tile).to_bytes(4, "little"), tile, tile[-4:]]))


def _header(tags: Tags, images: Sequence[Image], data: int, *, big: bool) -> bytes:
    """All that comes before the first tile, which is at `data`."""
    offsets = []
    for image in reversed(images):
        ends = data + np.cumsum(image.sizes + FRAME)
        offsets.append(ends - image.sizes - FRAME // 2)
        data = int(ends[-1])
    word, width = ("Q", 8) if big else ("I", 4)
    overview = {c: tag for c, tag in tags.items() if c not in {*GEOREFERENCING, GDAL_METADATA}}
    overview[SUBFILE_TYPE] = LONG, struct.pack("<I", 1)
    directories = [
        (overview if level else tags)
        | {
            WIDTH: (LONG, struct.pack("<I", image.shape[1])),
            HEIGHT: (LONG, struct.pack("<I", image.shape[0])),
            TILE_OFFSETS: (LONG8 if big else LONG, starts.astype(f"<u{width}").tobytes()),
            TILE_BYTES: (LONG, image.sizes.astype("<u4").tobytes()),
        }
        for level, (image, starts) in enumerate(zip(images, reversed(offsets), strict=True))
    ]

    header = bytearray(b"II+\0\x08\0\0\0" if big else b"II*\0")
    link = len(header)
    header += bytes(width)
    header += b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%b" % (len(STRUCTURE), STRUCTURE)

    def append(content: bytes, pointer: int) -> None:
        header.extend(bytes(len(header) % 2))
        struct.pack_into(f"<{word}", header, pointer, len(header))
        header.extend(content)

    indexes: list[tuple[bytes, int]] = []
    for directory in directories:
        append(struct.pack("<Q" if big else "<H", len(directory)), link)
        values: list[tuple[bytes, int]] = []
        for code, (kind, value) in sorted(directory.items()):
            count = len(value) // TYPE_BYTES[kind]
            header += struct.pack(f"<HH{word}{width}s", code, kind, count, value)
            if len(value) > width:
                later = indexes if code in (TILE_OFFSETS, TILE_BYTES) else values
                later.append((value, len(header) - width))
        link = len(header)
        header += bytes(width)
        for value, pointer in values:
            append(value, pointer)
    # The long lists of tiles come last, so that a reader's first request finds every directory.
    for value, pointer in indexes:
        append(value, pointer)
    return bytes(header)
