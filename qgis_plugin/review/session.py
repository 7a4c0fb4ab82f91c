"""A review of one layer: the order of its items, and saving each decision."""

import math
import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from qgis.core import (
    Qgis,
    QgsFeature,
    QgsFeatureRequest,
    QgsField,
    QgsProviderRegistry,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QMetaType

from .. import library
from ..api import present
from ..shared import style, tr

RANKS = ("score", "confidence", "area_m2")
"""A layer is reviewed in the order of the first of these fields that has values."""
MARKS = (style.OWN_CHECK, "status", "area_m2", "confidence")
"""If these differ, a feature id no longer stands for the same item."""


class ReviewError(Exception):
    """A decision was not saved. The message says why."""


def is_change_list(layer: QgsVectorLayer) -> bool:
    return set(style.CHANGE_LIST_FIELDS) <= set(layer.fields().names())


def is_reviewable(layer: Any) -> bool:
    """Only Landtrace's layers are, so that no key press can alter a register."""
    return isinstance(layer, QgsVectorLayer) and (
        is_change_list(layer) or {"class", "confidence", "shape"} <= set(layer.fields().names())
    )


def value(feature: QgsFeature, name: str) -> Any:
    """An attribute; None if it is NULL or there is no such field."""
    index = feature.fields().lookupField(name)
    found = feature.attribute(index) if index >= 0 else None
    return found if isinstance(found, str | int | float) else None


def decision_of(feature: QgsFeature) -> str:
    return str(value(feature, style.DECISION) or "").strip().casefold()


def _rank(numbers: Iterable[Any]) -> float:
    return next((n for n in numbers if isinstance(n, int | float) and math.isfinite(n)), 0)


def _marks(feature: QgsFeature) -> list[Any]:
    return [value(feature, name) for name in MARKS]


class Session:
    """Steps through the undecided items with this `status`, or with any, best first."""

    def __init__(self, layer: QgsVectorLayer, status: str | None = None) -> None:
        self.layer = layer
        self._status = status
        self._history: list[tuple[int, list[Any], bool]] = []
        self._decisions: dict[int, str] = {}
        self._ranks: dict[int, float] = {}
        self._order: list[int] = []
        self._place = 0
        self._shown: list[Any] = []
        self.item: QgsFeature | None = None
        self.load()

    @property
    def counts(self) -> Counter[str]:
        """How many items have each decision; the undecided count as ""."""
        return Counter(self._decisions.values())

    @property
    def position(self) -> tuple[int, int]:
        """The item's number, and how many there are."""
        return self._place + 1, len(self._order)

    def load(self) -> None:
        """Read the order afresh, and stay at the item if it is still there."""
        fields = self.layer.fields()
        names = ("status", style.DECISION, *RANKS)
        indices = [fields.lookupField(name) for name in names]
        if not is_change_list(self.layer):
            indices[0] = -1
        request = QgsFeatureRequest().setFlags(Qgis.FeatureRequestFlag.NoGeometry)
        request.setSubsetOfAttributes([index for index in indices if index >= 0])
        ranks = {}
        self._decisions = {}
        for feature in self.layer.getFeatures(request):
            values = feature.attributes()
            status, decision, *numbers = (values[n] if n >= 0 else None for n in indices)
            if status == self._status if self._status else status != "unchanged":
                ranks[feature.id()] = _rank(numbers)
                self._decisions[feature.id()] = (
                    decision.strip().casefold() if isinstance(decision, str) else ""
                )
        self._ranks = ranks
        self._order = sorted(ranks, key=lambda fid: -ranks[fid])
        fid = None if self.item is None else self.item.id()
        stays = fid in ranks and _marks(self.layer.getFeature(fid)) == self._shown
        self._seek(self._order.index(fid) if stays and fid is not None else 0)

    def note(self, fid: int) -> None:
        """Take in a decision that was typed into the attribute table."""
        if fid in self._decisions:
            self._decisions[fid] = decision_of(self.layer.getFeature(fid))

    def decide(self, decision: str) -> None:
        """Save the decision, together with any edits to the layer, and go on."""
        if self.item is not None:
            fid = self.item.id()
            self._check_same(fid, self._shown)
            self._save(fid, decision)
            self._history.append((fid, self._shown, True))
            self._go_on()

    def skip(self) -> None:
        if self.item is not None:
            self._history.append((self.item.id(), self._shown, False))
            self._go_on()

    def undo(self) -> None:
        """Go back one item, and take back its decision."""
        if not self._history:
            return
        fid, marks, decided = self._history.pop()
        self._check_same(fid, marks)
        if decided:
            self._save(fid, None)
        self._seek(self._order.index(fid) if fid in self._decisions else 0)

    def _go_on(self) -> None:
        """Saving a FlatGeobuf file numbers its rows anew, which shows in the next one's rank."""
        self._seek(self._place + 1)
        item = self.item
        if item is not None and _rank(value(item, n) for n in RANKS) != self._ranks[item.id()]:
            self.item = None
            self.load()

    def _seek(self, start: int) -> None:
        """Go to the first undecided item from `start` on, and then round to the skipped ones."""
        count = len(self._order)
        self.item = None
        for step in range(count):
            place = (start + step) % count
            fid = self._order[place]
            if self._decisions.get(fid, "deleted"):
                continue
            feature = self.layer.getFeature(fid)
            if not feature.isValid():
                del self._decisions[fid]
                continue
            self._decisions[fid] = decision_of(feature)
            if not self._decisions[fid]:
                self.item = feature
                self._shown = _marks(feature)
                self._place = place
                return

    def _check_same(self, fid: int, marks: list[Any]) -> None:
        """A new comparison to the same file numbers the rows anew."""
        feature = self.layer.getFeature(fid)
        if not feature.isValid() or _marks(feature) != marks:
            self._history.clear()
            self.layer.reload()
            self.load()
            raise ReviewError(
                tr("The layer has changed since this item was shown, so nothing was saved.")
            )

    def _save(self, fid: int, decision: str | None) -> None:
        layer = self.layer
        editing = layer.isEditable()
        if not (editing or layer.startEditing()):
            raise ReviewError(
                tr("{0} cannot be edited. Export it to a GeoPackage.").format(layer.name())
            )
        if layer.fields().lookupField(style.DECISION) < 0:
            layer.addAttribute(QgsField(style.DECISION, QMetaType.Type.QString))
        index = layer.fields().lookupField(style.DECISION)
        before = layer.getFeature(fid).attribute(index) if index >= 0 else None
        if not (layer.changeAttributeValue(fid, index, decision) and layer.commitChanges(False)):
            errors = " ".join(layer.commitErrors())
            if editing:  # the user's own edits stay in the buffer
                layer.changeAttributeValue(fid, index, before)
            else:
                layer.rollBack()
            raise ReviewError(tr("The decision was not saved. {0}").format(errors))
        if not editing:
            layer.commitChanges()
        self._decisions[fid] = decision or ""
        self._make_lasting()

    def _make_lasting(self) -> None:
        """Move a temporary layer, which would take its decisions with it when QGIS ends."""
        layer = self.layer
        registry = present(QgsProviderRegistry.instance())
        parts = registry.decodeUri(layer.providerType(), layer.source())
        if not (parts.get("path") and library.is_temporary(parts["path"])):
            return
        old = Path(parts["path"])
        new = library.new_path("layers", layer.name(), old.suffix)
        editing = layer.isEditable()
        layer.commitChanges()
        for file in old.parent.iterdir():
            if file.name.startswith(f"{old.stem}.") and not file.name.endswith("-shm"):
                shutil.copyfile(file, new.with_name(new.stem + file.name.removeprefix(old.stem)))
        source = registry.encodeUri(layer.providerType(), parts | {"path": str(new)})
        layer.setDataSource(source, layer.name(), layer.providerType())
        if editing:
            layer.startEditing()
