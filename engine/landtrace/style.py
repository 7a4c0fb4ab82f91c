"""How a polygon layer shows in QGIS: its style, and the fields that a review reads and writes.

The plugin loads this module too.
"""

from collections.abc import Sequence
from xml.etree import ElementTree

from .legend import LandClass

FILL_OPACITY = 50

DECISION = "decision"
ACCEPT = "accept"
REJECT = "reject"
OLD_OUTLINE = "old_wkt"
OUTDATED = "outdated"
OLD_CHECK = "old_check"
"""The checksum of a change's outline on record."""
OWN_CHECK = "own_check"
"""The checksum of a row's outline as it was written."""
CHANGE_LIST_FIELDS = ("status", DECISION, OLD_CHECK, OWN_CHECK)
"""A layer with all of these is a change list."""


def polygon_style(classes: Sequence[LandClass], field: str) -> str:
    """Translucent fills with solid outlines, by the value of `field` if there are several."""
    add = ElementTree.SubElement
    root = ElementTree.Element("qgis", version="3.40.0", styleCategories="Symbology")
    kind = "categorizedSymbol" if len(classes) > 1 else "singleSymbol"
    renderer = add(root, "renderer-v2", type=kind, attr=field)
    categories, symbols = add(renderer, "categories"), add(renderer, "symbols")
    for index, entry in enumerate(classes):
        add(
            categories,
            "category",
            value=entry.name,
            label=entry.name,
            symbol=str(index),
            render="true",
        )
        symbol = add(symbols, "symbol", name=str(index), type="fill", alpha="1")
        settings = add(add(symbol, "layer", {"class": "SimpleFill"}), "Option", type="Map")
        rgb = ",".join(map(str, entry.rgb))
        for name, value in {
            "color": f"{rgb},{FILL_OPACITY}",
            "outline_color": f"{rgb},255",
            "outline_width": "0.45",
        }.items():
            add(settings, "Option", name=name, value=value, type="QString")
    return ElementTree.tostring(root, encoding="unicode")
