"""The training loop: a schedule fitted to steps or minutes, validation, and checkpoints."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from landtrace.core.progress import Progress
from landtrace.core.threads import helpers, read_ahead
from landtrace_training.checkpoint import History, load_checkpoint, save_checkpoint
from landtrace_training.data.augmentation import window_size
from landtrace_training.data.sampling import Batch, Sampler
from landtrace_training.distributed import ProcessGroup
from landtrace_training.recipe import Recipe
from landtrace_training.report import class_ious, listed_ious, write_log
from landtrace_training.step import Learner

log = logging.getLogger("landtrace.training")

CHECKPOINT_SECONDS = 120
LOGGED_ROWS = 400
VALIDATION_SHARE = 0.1
"""The most of a time budget that goes on validation before the last one."""

Scores = dict[str, Any]


@dataclass(frozen=True)
class Budget:
    """Training ends with whichever runs out first."""

    steps: int | None
    seconds: float | None

    def spent(self, history: History) -> float:
        return max(
            history.step / (self.steps or math.inf), history.seconds / (self.seconds or math.inf)
        )


@dataclass
class Run:
    """A run in `folder`.

    The main process scores with `validate`, and is told to `keep` each best model.
    """

    learner: Learner
    sampler: Sampler
    recipe: Recipe
    budget: Budget
    seed: int
    group: ProcessGroup
    folder: Path
    validate: Callable[[Callable[[], None]], Scores]
    keep: Callable[[Scores], object]
    history: History

    def resume(self) -> None:
        """Go on from the checkpoint, if there is a sound one."""
        if not self._checkpoint.exists():
            return
        try:
            self.history = load_checkpoint(
                self._checkpoint, self.learner.network, self.learner.optimiser
            )
            log.info("Resuming from step %d.", self.history.step)
        except SafetensorError:
            log.warning("The checkpoint is damaged, so training starts afresh.")

    def fit(self, progress: Progress) -> None:
        """Train until the budget is spent."""
        history = self.history
        losses: list[float] = []
        started = time.monotonic() - history.seconds
        saved = history.seconds
        validating = [0.0]
        spent = self.group.broadcast(self.budget.spent(history))
        with read_ahead(self._batch, self._plans(), max(1, helpers() // 2)) as batches:
            while spent < 1 or not history.step:
                seed = hash((self.seed, self.group.rank, history.step))
                losses.append(self.learner.step(*next(batches), spent, seed))
                history.step += 1
                history.seconds = time.monotonic() - started
                before = spent
                spent = self.group.broadcast(self.budget.spent(history))
                if not self.group.is_main:
                    continue
                scoring = spent >= 1 or self._validation_due(spent, validating)
                if scoring or int(before * LOGGED_ROWS) < int(spent * LOGGED_ROWS):
                    row = {
                        "step": history.step,
                        "seconds": history.seconds,
                        "loss": statistics.fmean(losses),
                    }
                    history.rows.append(row | {"learning_rate": self.learner.learning_rate})
                    losses.clear()
                if scoring:
                    self._score(partial(progress, "Training", min(spent, 1)))
                    history.validations = int(spent * self.recipe.validation.times)
                    validating.append(time.monotonic() - started - history.seconds)
                if scoring or history.seconds - saved > CHECKPOINT_SECONDS:
                    self.save()
                    saved = history.seconds
                progress("Training", min(spent, 1))

    def save(self) -> None:
        save_checkpoint(
            self._checkpoint, self.learner.network, self.learner.optimiser, self.history
        )
        write_log(self.folder / "log.csv", self.history)

    @property
    def _checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    def _plans(self) -> Iterator[tuple[int, bool]]:
        """Each step, and whether it is an early one."""
        for step in count(self.history.step):
            spent = self.budget.spent(History(step, self.history.seconds))
            yield step, spent < self.recipe.sampling.early_share

    def _batch(self, plan: tuple[int, bool]) -> tuple[Batch, int]:
        step, early = plan
        table = self.recipe.sampling
        crop = table.early_crop_size if early and table.early_crop_size else table.crop_size
        size = max(1, round(table.batch_size * table.crop_size / crop))
        window = window_size(crop, self.recipe.augmentation)
        return self.sampler.batch((self.seed, self.group.rank, step), size, crop, window), crop

    def _validation_due(self, spent: float, durations: list[float]) -> bool:
        affordable = sum(durations) + durations[-1] < VALIDATION_SHARE * (
            self.budget.seconds or math.inf
        )
        return affordable and int(spent * self.recipe.validation.times) > self.history.validations

    def score_start(self, tick: Callable[[], None], *, keep: bool) -> None:
        """Score the starting model, and if told to `keep` it, make it the first best."""
        history = self.history
        history.before = self.validate(tick)
        log.info("Before training, the validation IoU is: %s.", listed_ious(history.before))
        if keep:
            history.best = history.before | {"step": 0}
            self.keep(history.best)

    def _score(self, tick: Callable[[], None]) -> None:
        history = self.history
        scores = self.validate(tick)
        row = history.rows[-1]
        row["miou"] = scores["miou"]
        row |= {f"iou_{name}": iou for name, iou in class_ious(scores).items()}
        log.info(
            "Step %d: loss %.3f; validation IoU: %s.",
            history.step,
            row["loss"],
            listed_ious(scores),
        )
        better = history.best is None or (scores["miou"] or 0) >= (history.best["miou"] or 0)
        if better or self.recipe.validation.keep == "last":
            history.best = scores | {"step": history.step}
            self.keep(history.best)
