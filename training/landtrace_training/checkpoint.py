"""The state of a run, from which it goes on after being killed. Nothing is pickled."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from landtrace.core.files import atomic_path


@dataclass
class History:
    """`rows` has a record for each logged step; `best` the scores of the best model so far."""

    step: int = 0
    seconds: float = 0.0
    validations: int = 0
    rows: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, Any] | None = None
    before: dict[str, Any] | None = None


def save_checkpoint(
    path: Path, network: nn.Module, optimiser: torch.optim.Optimizer, history: History
) -> None:
    tensors = {f"network {name}": tensor for name, tensor in network.state_dict().items()}
    plain = {}
    for number, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{number} {key}": v for key, v in state.items() if isinstance(v, Tensor)}
        plain[number] = {key: v for key, v in state.items() if not isinstance(v, Tensor)}
    metadata = {"history": json.dumps(asdict(history)), "optimiser": json.dumps(plain)}
    on_cpu = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_path(path) as draft:
        draft.write_bytes(save(on_cpu, metadata))


def load_checkpoint(path: Path, network: nn.Module, optimiser: torch.optim.Optimizer) -> History:
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        groups: dict[str, dict[str, Any]] = {"network": {}, **json.loads(metadata["optimiser"])}
        for name in file.keys():  # noqa: SIM118
            group, key = name.split(" ", 1)
            # A tensor that is not copied keeps the file mapped, so Windows would not replace it.
            groups[group][key] = file.get_tensor(name).clone()
    network.load_state_dict(groups.pop("network"))
    state = {int(number): values for number, values in groups.items()}
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    for parameter, values in optimiser.state.items():  # fused optimisers assume one memory layout
        for key, value in values.items():
            if isinstance(value, Tensor) and value.shape == parameter.shape:
                values[key] = torch.empty_like(parameter).copy_(value)
    return History(**json.loads(metadata["history"]))
