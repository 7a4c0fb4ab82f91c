"""Other cameras: colour, air, focus, pixel size and compression change. Any bands will do."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from landtrace_training.data.augmentation.batch_random import BatchRandom

COARSEST = 2.5
JPEG_BLOCK = 8


def distort(pixels: Tensor, rand: BatchRandom) -> Tensor:
    """The papers' photometric distortion: brightness, contrast, saturation and hue, each by
    chance.
    """
    pixels = pixels + rand.chance(0.5) * rand.around(32 / 255)
    pixels = (pixels * (1 + rand.chance(0.5) * rand.around(0.5))).clamp(0, 1)
    grey = pixels.mean(1, keepdim=True)
    chroma = (pixels - grey) * (1 + rand.chance(0.5) * rand.around(0.5))
    if pixels.shape[1] == 3:
        angle = rand.chance(0.5) * rand.around(math.radians(36))
        sideways = (chroma.roll(1, 1) - chroma.roll(-1, 1)) / math.sqrt(3)
        chroma = chroma * angle.cos() + sideways * angle.sin()
    return grey + chroma


def recolour(pixels: Tensor, strength: float, rand: BatchRandom) -> Tensor:
    """Another camera on another day. Each sample gets its own dose, from none to `strength`."""
    dose, bands = strength * rand.between(0, 1).sqrt(), pixels.shape[1]
    grey = pixels.mean(1, keepdim=True)
    chroma = pixels - grey
    if bands == 3:  # a turn of the hue
        chroma = chroma + dose * rand.around(0.15) * (chroma.roll(1, 1) - chroma.roll(-1, 1))
    pixels = grey + chroma * (dose * rand.around(0.55)).exp()
    pixels = pixels.clamp(1e-3, 1) ** (dose * rand.around(0.35)).exp()
    mean = pixels.mean((1, 2, 3), keepdim=True)
    pixels = mean + (pixels - mean) * (dose * rand.around(0.4)).exp()
    gain = (dose * (rand.around(0.25) + rand.around(0.08, bands))).exp()
    return pixels * gain + dose * rand.around(0.025, bands)


def haze(pixels: Tensor, probability: float, rand: BatchRandom) -> Tensor:
    """Uneven haze, and the shade of clouds."""
    dose = rand.chance(probability)
    veil = dose * rand.between(0, 0.25) * (1 + 0.5 * rand.field(pixels, 256))
    lit = pixels * (dose * rand.between(0, 0.3) * rand.field(pixels, 128)).exp()
    return torch.lerp(lit, 0.7 + rand.around(0.1, pixels.shape[1]), veil)


def shade(pixels: Tensor, probability: float, rand: BatchRandom) -> Tensor:
    """The shadow of a hill, over part of a crop or all of it. Dark, faint ground is not water."""
    bands = pixels.shape[1]
    cover = ((rand.field(pixels, 128) + rand.between(-0.3, 2)) / 0.15).clamp(0, 1)
    light = rand.ratio(0.2, 0.65) * rand.around(0.15, bands).exp()
    air = rand.between(0.02, 0.15) * (1 + rand.around(0.25, bands))
    return torch.lerp(pixels, pixels * light + air, cover * rand.chance(probability))


def refocus(pixels: Tensor, probability: float, rand: BatchRandom) -> Tensor:
    """Blur or sharpening, and sensor noise."""
    blurred = rand.chance(probability)
    sharpened = (1 - blurred) * rand.chance(probability) * rand.between(0, 0.8)
    pixels = torch.lerp(pixels, _blur(pixels, rand.between(0.5, 1.3)), blurred - sharpened)
    noise = torch.randn_like(pixels[:, :1])
    return pixels + noise * rand.chance(probability) * rand.between(0, 0.02)


def coarsen(pixels: Tensor, probability: float, rand: BatchRandom) -> tuple[Tensor, Tensor]:
    """The crops at a coarser pixel size, in the middle of the frame, and how much coarser."""
    factor = 1 + rand.chance(probability) * rand.between(0, COARSEST - 1)
    smooth = _blur(pixels, (factor**2 - 1).sqrt() * rand.between(0.1, 0.45) + 0.01)
    return rescale(smooth, factor), factor


def rescale(pixels: Tensor, factor: Tensor) -> Tensor:
    """Shrink each crop about its middle."""
    matrix = factor[:, 0] * torch.eye(2, 3, device=pixels.device)
    grid = functional.affine_grid(matrix, list(pixels.shape), align_corners=False)
    return functional.grid_sample(pixels, grid, "bicubic", "border", align_corners=False)


def compress(pixels: Tensor, probability: float, rand: BatchRandom) -> Tensor:
    """JPEG's loss, at qualities of about 50 to 95: blocks' cosine terms are rounded."""
    height, width = pixels.shape[2:]
    padded = functional.pad(pixels, (0, -width % JPEG_BLOCK, 0, -height % JPEG_BLOCK), "replicate")
    k = torch.arange(JPEG_BLOCK, device=pixels.device)
    cosines = functional.normalize((k[:, None] * (k + 0.5) * math.pi / JPEG_BLOCK).cos())
    basis, fineness = torch.kron(cosines, cosines), (k[:, None] + k).flatten()
    severity = rand.between(0.1, 1) / 255

    def rounded(planes: Tensor, steps: Tensor) -> Tensor:
        blocks = functional.pixel_unshuffle(planes.flatten(0, 1)[:, None], JPEG_BLOCK)
        terms = basis @ blocks.view(*planes.shape[:2], len(basis), -1)
        kept = (terms / (severity * steps[:, None])).round() * severity * steps[:, None]
        restored = (basis.T @ kept).view_as(blocks)
        return functional.pixel_shuffle(restored, JPEG_BLOCK).view_as(planes)

    grey = padded.mean(1, keepdim=True)
    lossy = rounded(grey, 10 + 7 * fineness) + rounded(padded - grey, 10 + 20 * fineness)
    return torch.lerp(pixels, lossy[..., :height, :width], rand.chance(probability))


def posterise(pixels: Tensor, probability: float, rand: BatchRandom) -> Tensor:
    """Few colours, as in a palette, which turns smooth water into blotches."""
    step = rand.between(3, 14) / 255
    offset = rand.between(0, 1, pixels.shape[1])
    rounded = ((pixels / step + offset).round() - offset) * step
    return torch.lerp(pixels, rounded, rand.chance(probability))


def _blur(pixels: Tensor, sigma: Tensor) -> Tensor:
    size, bands, height, width = pixels.shape
    offsets = torch.arange(-3, 4, device=pixels.device) / sigma.view(-1, 1)
    kernel = (-0.5 * offsets**2).softmax(1).repeat_interleave(bands, 0)[:, None, None]
    planes = functional.pad(pixels, (3, 3, 3, 3), "replicate").reshape(1, -1, height + 6, width + 6)
    for weights in (kernel, kernel.mT):
        planes = functional.conv2d(planes, weights, groups=size * bands)
    return planes.view_as(pixels)
