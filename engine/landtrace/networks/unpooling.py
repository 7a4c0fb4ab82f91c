"""Max pooling that keeps its indices, and unpooling by them, as in SegNet."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class IndexPooling(nn.Module):
    """A module, so that the fast path can put its own in its place."""

    def pool(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """The maxima of 2 by 2 cells, and which cell won: the first, if several are equal.

        A compiler does best with a code of one byte, and eager kernels with torch's indices.
        """
        if not (level.is_cuda and torch.compiler.is_compiling()):
            return functional.max_pool2d_with_indices(level, (2, 2))
        return pool_coded(level)

    def unpool_onto(self, level: Tensor, x: Tensor, winners: Tensor) -> Tensor:
        """`level + max_unpool2d(x, winners)`, without building the sparse map."""
        if winners.dtype == torch.uint8:
            own = torch.arange(4, device=x.device).view(2, 1, 2, 1)
            value, code = (t.permute(0, 2, 3, 1)[:, :, None, :, None] for t in (x, winners))
            return level + (value * (code == own)).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)

        def cells(t: Tensor) -> Tensor:
            return t.flatten(2).mT  # (N, HW, C): a view of channels-last memory

        scatter = Tensor.scatter_add if torch.is_grad_enabled() else Tensor.scatter_add_
        summed = scatter(cells(level), 1, cells(winners), cells(x))
        return summed.reshape(len(level), *level.shape[2:], -1).permute(0, 3, 1, 2)


def pool_coded(level: Tensor) -> tuple[Tensor, Tensor]:
    best = level[..., ::2, ::2]
    code = torch.zeros_like(best, dtype=torch.uint8)
    for cell in (1, 2, 3):
        rival = level[..., cell // 2 :: 2, cell % 2 :: 2]
        best, code = torch.maximum(best, rival), code.masked_fill(rival > best, cell)
    return best, code
