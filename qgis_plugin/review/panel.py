"""The dock panel."""

from collections.abc import Callable
from typing import Any

import processing
from qgis.core import QgsEditorWidgetSetup, QgsProject, QgsVectorLayer
from qgis.gui import QgsDockWidget, QgsMapLayerComboBox
from qgis.PyQt.QtCore import QEvent, QObject, Qt, QTimer
from qgis.PyQt.QtWidgets import (
    QComboBox,
    QFormLayout,
    QGridLayout,
    QLabel,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from .. import manual
from ..api import present
from ..shared import style, tr
from .improve import Improver
from .session import ReviewError, Session, is_change_list, is_reviewable, value
from .spotlight import Spotlight

STATUSES = ("new", "missing", "changed", "unchanged")


class ReviewPanel(QgsDockWidget):
    """While it is open, its keys work on the map too."""

    def __init__(self, iface: Any) -> None:
        super().__init__(tr("Landtrace review"), iface.mainWindow())
        self.setObjectName("LandtraceReview")
        self._iface = iface
        self._spotlight = Spotlight(iface.mapCanvas())
        self._connections: list[tuple[Any, Callable[..., None]]] = []
        self._busy = False
        self._reloading = QTimer(self, singleShot=True, timeout=lambda: self._act(Session.load))
        self.session: Session | None = None
        self.layers = QgsMapLayerComboBox()
        self.statuses = QComboBox()
        self.statuses.addItem(tr("All changes"))
        for status in STATUSES:
            self.statuses.addItem(tr(status), status)
        self.heading, self.reason, self.tally, self.news = (_label() for _ in range(4))
        self.heading.setStyleSheet("font-weight: bold; font-size: 13pt")
        self.apply_button = QPushButton(tr("Apply to the register…"))
        self.improver = Improver(self._decided_layer, self.news.setText)
        self._keys: dict[int, QPushButton] = {}
        self._lay_out()
        self.layers.layerChanged.connect(self._open)
        self.statuses.currentIndexChanged.connect(self._open)
        self.apply_button.clicked.connect(self._apply)
        self.openedStateChanged.connect(self._offer)
        present(QgsProject.instance()).layersAdded.connect(self._offer)
        for watched in (self, self.layers, self.statuses, iface.mapCanvas()):
            watched.installEventFilter(self)

    def _lay_out(self) -> None:
        self.layers.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        form = QFormLayout()
        form.addRow(tr("Layer"), self.layers)
        form.addRow(tr("Show"), self.statuses)
        buttons = QGridLayout()
        actions: list[tuple[Any, str, Callable[[Session], None]]] = [
            (Qt.Key.Key_A, tr("Accept (A)"), lambda session: session.decide(style.ACCEPT)),
            (Qt.Key.Key_R, tr("Reject (R)"), lambda session: session.decide(style.REJECT)),
            (Qt.Key.Key_S, tr("Skip (S)"), Session.skip),
            (Qt.Key.Key_U, tr("Undo (U)"), Session.undo),
        ]
        for number, (key, text, action) in enumerate(actions):
            self._keys[key] = QPushButton(text)
            self._keys[key].setFocusPolicy(Qt.FocusPolicy.NoFocus)
            self._keys[key].clicked.connect(lambda _=False, action=action: self._act(action))
            buttons.addWidget(self._keys[key], *divmod(number, 2))
        self.reason.setMinimumHeight(4 * self.fontMetrics().lineSpacing())
        body = QWidget()
        body.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        column = QVBoxLayout(body)
        column.addLayout(form)
        column.addWidget(self.heading)
        column.addWidget(self.reason)
        column.addLayout(buttons)
        for widget in (self.tally, self.apply_button, self.improver, self.news):
            column.addWidget(widget)
        column.addStretch()
        help_button = QPushButton(tr("Help"))
        help_button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        help_button.clicked.connect(lambda: manual.show("register"))
        column.addWidget(help_button, alignment=Qt.AlignmentFlag.AlignRight)
        self.setWidget(body)

    def eventFilter(self, watched: QObject, event: Any) -> bool:
        """Takes the four keys before QGIS's own shortcuts do, except from advanced digitising."""
        if event.type() not in (QEvent.Type.ShortcutOverride, QEvent.Type.KeyPress):
            return False
        if (
            event.key() not in self._keys
            or event.modifiers() != Qt.KeyboardModifier.NoModifier
            or self.session is None
            or not self.isUserVisible()
            or (watched is self._iface.mapCanvas() and self._iface.cadDockWidget().cadEnabled())
        ):
            return False
        event.accept()
        if event.type() == QEvent.Type.KeyPress and not event.isAutoRepeat():
            self._keys[event.key()].click()
        return True

    def reveal(self) -> None:
        """Open the panel on the active layer, if that can be reviewed."""
        self.setUserVisible(True)
        self._offer()
        if is_reviewable(self._iface.activeLayer()):
            self.layers.setLayer(self._iface.activeLayer())
        present(self.widget()).setFocus()

    def unload(self) -> None:
        present(QgsProject.instance()).layersAdded.disconnect(self._offer)
        self._iface.mapCanvas().removeEventFilter(self)
        self.improver.cancel()
        self._close()
        self._spotlight.remove()

    def _offer(self, *_: object) -> None:
        """List the layers that can be reviewed. A closed panel reviews none."""
        layers = present(QgsProject.instance()).mapLayers().values()
        chosen = self.layers.currentLayer()
        self.layers.blockSignals(True)
        self.layers.setExceptedLayerList([layer for layer in layers if not is_reviewable(layer)])
        if is_reviewable(chosen):
            self.layers.setLayer(chosen)
        else:
            self.layers.setCurrentIndex(0)
        self.layers.blockSignals(False)
        self.improver.offer()
        same = self.session is not None and self.session.layer is self.layers.currentLayer()
        if not (same and self.isVisible()):
            self._open()

    def _open(self, *_: object) -> None:
        self._close()
        layer = self.layers.currentLayer()
        if self.isVisible() and isinstance(layer, QgsVectorLayer) and is_reviewable(layer):
            status = self.statuses.currentData() if is_change_list(layer) else None
            self.session = Session(layer, status)
            _offer_decisions(layer)
            self._connections = [
                (layer.willBeDeleted, self._close),
                (layer.geometryChanged, self._redraw),
                (layer.afterRollBack, self._redraw),
                (layer.committedAttributeValuesChanges, self._note),
                (layer.committedFeaturesAdded, self._reload),
                (layer.committedFeaturesRemoved, self._reload),
                (layer.subsetStringChanged, self._reload),
                (layer.dataSourceChanged, self._reload_if_replaced),
            ]
            for signal, slot in self._connections:
                signal.connect(slot)
        self._show()

    def _close(self) -> None:
        for signal, slot in self._connections:
            signal.disconnect(slot)
        self._connections = []
        self.session = None
        self._spotlight.clear()

    def _act(self, action: Callable[[Session], None]) -> None:
        if self.session is None:
            return
        source = self.session.layer.source()
        self._busy = True
        try:
            action(self.session)
            self.news.clear()
        except (ReviewError, OSError) as error:
            self.news.setText(str(error))
        finally:
            self._busy = False
        if (moved := self.session.layer.source()) != source:
            self.news.setText(tr("The layer was temporary, and is now in {0}.").format(moved))
        self._show()

    def _reload(self, *_: object) -> None:
        self._reloading.start(0)

    def _reload_if_replaced(self) -> None:
        if not self._busy:
            self._reload()

    def _note(self, layer_id: str, changes: dict[int, Any]) -> None:
        if self.session and not self._busy:
            for fid in changes:
                self.session.note(fid)
            self._count()

    def _redraw(self, *_: object) -> None:
        if self.session and self.session.item is not None:
            layer = self.session.layer
            self._spotlight.draw(layer, layer.getFeature(self.session.item.id()))

    def _show(self) -> None:
        session = self.session
        listed = session is not None and is_change_list(session.layer)
        self.statuses.setEnabled(listed)
        self.apply_button.setEnabled(listed)
        self._count()
        if session is None or session.item is None:
            self._spotlight.clear()
            self.heading.setText(tr("Nothing is left to decide") if session else tr("No layer"))
            self.reason.setText("" if session else tr("Load a change list or mapped polygons."))
            return
        item = session.item
        kind = value(item, "status" if listed else "class") or "new"
        score = value(item, "score" if listed else "confidence")
        heading = tr("{0:,} of {1:,}: {2}").format(*session.position, tr(str(kind)))
        self.heading.setText(heading + (f", {score:.2f}" if isinstance(score, float) else ""))
        area = value(item, "area_m2")
        lines = [value(item, "reason") or (f"{area:,.0f} m²" if isinstance(area, float) else "")]
        if (own_id := value(item, "register_id")) is not None:
            lines.append(tr("Id in the register: {0}").format(own_id))
        if value(item, style.OUTDATED):
            lines.append(tr("The latest comparison no longer finds this change."))
        self.reason.setText("\n".join(map(str, lines)))
        self._spotlight.draw(session.layer, item)
        self._spotlight.zoom()

    def _count(self) -> None:
        counts = self.session.counts if self.session else None
        text = tr("{0:,} accepted, {1:,} rejected, {2:,} left")
        keys = (style.ACCEPT, style.REJECT, "")
        self.tally.setText(text.format(*(counts[key] for key in keys)) if counts else "")

    def _decided_layer(self) -> QgsVectorLayer | None:
        """The layer, if it has a decision; with none, all of its polygons would be examples."""
        if self.session is None:
            return None
        layer = self.session.layer
        held = layer.uniqueValues(layer.fields().lookupField(style.DECISION))
        words = {str(decision).strip().casefold() for decision in held}
        return layer if words & {style.ACCEPT, style.REJECT} else None

    def _apply(self) -> None:
        if self.session:
            processing.execAlgorithmDialog("landtrace:apply", {"CHANGES": self.session.layer.id()})


def _label() -> QLabel:
    """It shows a register's own text as text."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setAlignment(Qt.AlignmentFlag.AlignTop)
    return label


def _offer_decisions(layer: QgsVectorLayer) -> None:
    """Have the attribute table offer the decisions in a list."""
    choices = [{"": ""}, {style.ACCEPT: style.ACCEPT}, {style.REJECT: style.REJECT}]
    if (index := layer.fields().lookupField(style.DECISION)) >= 0:
        layer.setEditorWidgetSetup(index, QgsEditorWidgetSetup("ValueMap", {"map": choices}))
