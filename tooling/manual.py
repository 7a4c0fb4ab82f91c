"""The manual as web pages, which a browser reads from the plugin's folder with no network."""

import html
import importlib
import os
import re
import sys
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from qgis_plugin.installer.lock import hashes_in, name_of, read_lock, version_in
from qgis_plugin.installer.uv import get_uv, uv_environment
from tooling.project import CACHE, ROOT, run

if TYPE_CHECKING:
    from markdown_it.token import Token

DOCS = ROOT / "docs"
PAGE = Template((Path(__file__).parent / "manual.html").read_text("utf-8"))
RENAMED = {
    ROOT / "README.md": "index.html",
    ROOT / "CHANGELOG.md": "changelog.html",
    ROOT / "LICENSE": "licence.txt",
}
PACKAGES = ("markdown-it-py", "mdurl")


def manual_files() -> dict[str, bytes]:
    """The content of each file, by its name in the manual's folder."""
    _provide_markdown()
    readme = (ROOT / "README.md").read_text("utf-8")
    listed = re.findall(r"^\| \[(.+?)\]\((docs/[\w-]+\.md|CHANGELOG\.md)\) \|", readme, re.M)
    menu = {"index.html": "Landtrace"} | {_name_of(ROOT / path): title for title, path in listed}
    files = {_name_of(ROOT / "LICENSE"): (ROOT / "LICENSE").read_bytes()}
    for source in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]:
        files[_name_of(source)] = _page(source, menu).encode()
    for picture in sorted(DOCS.glob("pictures/*")):
        files[_name_of(picture)] = picture.read_bytes()
    return files


def _name_of(source: Path) -> str:
    if source.is_relative_to(DOCS):
        return re.sub(r"\.md$", ".html", source.relative_to(DOCS).as_posix())
    return RENAMED[source]


def _page(source: Path, menu: dict[str, str]) -> str:
    from markdown_it import MarkdownIt

    markdown = MarkdownIt("commonmark").enable("table")
    tokens = markdown.parse(source.read_text("utf-8"))
    for token, following in pairwise(tokens):
        if token.type == "heading_open":
            token.attrSet("id", _anchor(following.content))
        for child in token.children or ():
            _redirect(child, source)
    links = [
        f'<a href="{name}"{" aria-current=page" if name == _name_of(source) else ""}>'
        f"{html.escape(title)}</a>"
        for name, title in menu.items()
    ]
    return PAGE.substitute(
        title=html.escape(tokens[1].content),
        menu="\n".join(links),
        body=markdown.renderer.render(tokens, markdown.options, {}),
    )


def _anchor(heading: str) -> str:
    """As GitHub makes it, so that a link works in both places."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _redirect(token: "Token", source: Path) -> None:
    """Point a link or a picture at the manual's copy of its file. A link to source is dropped."""
    for attribute in ("href", "src"):
        target, mark, anchor = str(token.attrGet(attribute) or "").partition("#")
        if not target or ":" in target:
            continue
        path = (source.parent / target).resolve()
        if path.is_relative_to(DOCS) or path in RENAMED:
            token.attrSet(attribute, _name_of(path) + mark + anchor)
        else:
            del token.attrs[attribute]


def _provide_markdown() -> None:
    """Fetch the locked markdown-it-py for a Python that lacks it, so that a zip needs no .venv."""
    if find_spec("markdown_it"):
        return
    lock = read_lock(ROOT)
    folder = CACHE / f"markdown-{version_in(lock, PACKAGES[0])}"
    if not (folder / "markdown_it").exists():
        folder.mkdir(parents=True, exist_ok=True)
        wanted = folder / "requirements.txt"
        wanted.write_text("\n".join(line for line in lock if name_of(line) in PACKAGES), "utf-8")
        uv = get_uv(CACHE, os.environ, None, hashes_in(lock, "uv"))
        install = ["pip", "install", "--quiet", "--require-hashes", "--python", sys.executable]
        run(uv, *install, "--target", folder, "-r", wanted, env=uv_environment(os.environ))
    sys.path.append(str(folder))
    importlib.invalidate_caches()
