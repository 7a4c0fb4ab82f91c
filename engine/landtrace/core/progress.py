"""How a job tells its caller how far it is."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with a stage's name and the fraction of it that is done. Raising stops the job."""


def silent(stage: str, fraction: float) -> None:
    """Report to nobody."""
