"""The manual in the plugin's zip, and the way to it from each dialog."""

import re
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from tasks import PLUGIN_FOLDER, ROOT

QGIS_OWN = {
    "Advanced Parameters",
    "Run",
    "Layers",
    "Log",
    "Results Viewer",
    "Selected features only",
    "Skip Output",
    "Use Current Map Canvas Extent",
}
NOT_ABOUT_DIALOGS = ("install.md", "models.md", "speed.md", "networks.md", "architecture.md")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.anchors, self.links, self.loads = {""}, [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.anchors.add(attributes.get("id"))
        for key in attributes.keys() & {"href", "src"}:
            (self.links if tag == "a" else self.loads).append(unquote(attributes[key]))


def test_the_zips_manual_is_whole_and_loads_nothing_from_outside(plugins):
    folder = plugins / PLUGIN_FOLDER / "manual"
    pages = {path.name: Page(path) for path in folder.glob("*.html")}
    written = {f"{path.stem}.html" for path in ROOT.glob("docs/*.md")} | {"changelog.html"}
    assert pages.keys() == written | {"index.html"}
    assert written <= set(pages["changelog.html"].links), "list each page in the README"
    shown = {folder / picture for page in pages.values() for picture in page.loads}
    assert shown == set(folder.glob("pictures/*"))
    for name, page in pages.items():
        for link in (link for link in page.links if not urlsplit(link).scheme):
            target, _, anchor = link.partition("#")
            assert (folder / (target or name)).is_file(), (name, link)
            assert not anchor or anchor in pages[target or name].anchors, (name, link)


def test_each_help_button_opens_a_page_about_its_dialog(qgis):
    helps = qgis.python("""
        algorithms = QgsApplication.processingRegistry().providerById("landtrace").algorithms()
        return {a.displayName(): a.helpUrl() for a in algorithms}
    """)
    for title, url in helps.items():
        assert urlsplit(url).scheme == "file"
        page = Path(url2pathname(urlsplit(url).path)).read_text("utf-8")
        assert title in " ".join(page.split()), url


def test_what_the_manual_has_in_bold_is_a_label_in_qgis():
    sources = [*ROOT.glob("qgis_plugin/**/*.py"), ROOT / "engine/landtrace/options.py"]
    strings = re.findall(r'"([A-Z][^"\n]*)"', "".join(p.read_text("utf-8") for p in sources))
    labels = {*QGIS_OWN, *strings, *(text.partition(" (")[0] for text in strings)}
    for page in ROOT.glob("docs/*.md"):
        if page.name not in NOT_ABOUT_DIALOGS:
            bold = re.findall(r"\*\*(.+?)\*\*", " ".join(page.read_text("utf-8").split()))
            named = {text.removeprefix("Landtrace > ") for text in bold}
            assert {text for text in named if " > " not in text} <= labels, page.name
