"""A vision transformer's block for prediction."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from landtrace.runtime.fusion.kernels import linear


class VitBlock(nn.Module):
    """Gives what timm's `block` gives, with its layer scales folded into the weights."""

    def __init__(self, block: Any, int8: bool) -> None:
        super().__init__()
        self._norm1: nn.Module = block.norm1
        self._norm2: nn.Module = block.norm2
        self._heads: int = block.attn.num_heads
        self._qkv = linear(block.attn.qkv.weight, block.attn.qkv.bias, int8=int8)
        self._project = _scaled(block.attn.proj, block.ls1.gamma, int8)
        self._mlp = nn.Sequential(
            linear(block.mlp.fc1.weight, block.mlp.fc1.bias, int8=int8, gelu=True),
            _scaled(block.mlp.fc2, block.ls2.gamma, int8),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self._qkv(self._norm1(tokens)).unflatten(2, (3, self._heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)  # each (N, heads, L, C)
        mixed = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self._project(mixed.transpose(1, 2).flatten(2))
        out: Tensor = tokens + self._mlp(self._norm2(tokens))
        return out


def _scaled(layer: nn.Linear, scale: Tensor, int8: bool) -> nn.Module:
    return linear(layer.weight * scale[:, None], layer.bias * scale, int8=int8)
