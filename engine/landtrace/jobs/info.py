"""`info`: what a model's card says."""

from dataclasses import dataclass
from pathlib import Path

from landtrace.core.progress import Progress, silent
from landtrace.jobs.verb import verb
from landtrace.models.card import Card, model_path
from landtrace.models.open import read_card


@dataclass(frozen=True, kw_only=True)
class ModelInfo(Card):
    """A card, and the file that it is in."""

    path: Path

    def summary(self) -> str:
        def listed(table: dict[str, object]) -> str:
            return ", ".join(f"{key} {value}" for key, value in table.items())

        ious = {
            name: f"{s['iou']:.3f}"
            for name, s in self.scores.get("classes", {}).items()
            if s["iou"] is not None
        }
        rows = {
            "File": f"{self.path} ({self.path.stat().st_size / 1e6:.1f} MB)",
            "Network": f"{self.network} {listed(self.settings)}",
            "Base weights": self.base and f"{self.base.hub_id} at {self.base.revision[:8]}",
            "Classes": ", ".join(f"{entry.id} {entry.name}" for entry in self.classes),
            "Outline output": "yes" if self.outline else "no",
            "Bands": ", ".join(self.bands),
            "Pixel size": f"{self.pixel_size:g} m" if self.pixel_size else "the input's own",
            "Tile size": f"{self.tile_size} px",
            "Training": listed(self.training),
            "Validation IoU": listed({**ious}),
            "Credits": "\n".ljust(17).join(self.credits),
        }
        return "\n".join(f"{name:16}{text}" for name, text in rows.items() if text)


@verb()
def info(model: str | Path, *, progress: Progress = silent) -> ModelInfo:
    """Describe a model.

    Args:
        model: A starter's name, or a `.safetensors` or `.onnx` file.
        progress: Never called; every verb takes it.

    Returns:
        The model's card: its classes, bands, pixel size, training and scores.

    Raises:
        InputError: There is no such model, or its file is damaged.

    Example:
        >>> import landtrace
        >>> [entry.name for entry in landtrace.info("msnet").classes]
        ['background', 'building', 'water']
    """
    return ModelInfo(path=model_path(model), **vars(read_card(model)))
