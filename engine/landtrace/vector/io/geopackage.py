"""Sharing a GeoPackage with the user's own layers."""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from landtrace.errors import InputError, LandtraceError

_STYLE_TABLE = """
CREATE TABLE IF NOT EXISTS layer_styles (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256),
    f_table_schema TEXT(256), f_table_name TEXT(256), f_geometry_column TEXT(256),
    styleName TEXT(30), styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT,
    owner TEXT(30), ui TEXT(30),
    update_time DATETIME DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now'))
)"""
RESERVED_PREFIXES = ("gpkg", "rtree_", "sqlite_", "layer_styles")


def description(layer: str) -> str:
    """Marks a layer as Landtrace's. It holds the name, so a renamed copy is the user's."""
    return f"{layer}: written by Landtrace"


def in_use(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def check_destination(path: Path, layers: Iterable[str]) -> None:
    """Refuse to write `layers` if that would replace anything of the user's."""
    tables: dict[str, str | None] = {}
    if in_use(path):
        try:
            with closing(sqlite3.connect(path)) as database:
                tables = {
                    name.casefold(): text
                    for name, text in database.execute(
                        "SELECT name, description FROM sqlite_master"
                        " LEFT JOIN gpkg_contents ON name = table_name COLLATE NOCASE"
                    )
                }
        except sqlite3.Error as error:
            raise InputError(
                f"{path} exists and cannot be used as a GeoPackage ({error}). Choose another name."
            ) from error
    for layer in layers:
        if layer.casefold().startswith(RESERVED_PREFIXES):
            raise InputError(f"A GeoPackage cannot have a layer named {layer!r}. Rename the class.")
        mark = description(layer).casefold()
        if (tables.get(layer.casefold(), mark) or "").casefold() != mark:
            raise InputError(
                f"{path} already has a layer {layer!r} that Landtrace did not write. Rename that"
                " layer, or choose another file."
            )


def update(path: Path, draft: Path, write: Callable[[Path], None]) -> None:
    """Apply `write` to a copy of a GeoPackage, then copy that back in one transaction.

    Unlike renaming a file over it, this is safe while QGIS has the GeoPackage open.
    """
    try:
        with closing(sqlite3.connect(path, timeout=30)) as original:
            version = original.execute("PRAGMA data_version").fetchone()
            with closing(sqlite3.connect(draft)) as copy:
                original.backup(copy)
            write(draft)
            original.execute("BEGIN IMMEDIATE").execute("ROLLBACK")  # a backup would wait for ever
            if original.execute("PRAGMA data_version").fetchone() != version:
                raise sqlite3.OperationalError("another program changed it meanwhile")
            with closing(sqlite3.connect(draft)) as copy:
                copy.backup(original)
    except sqlite3.Error as error:
        raise LandtraceError(f"Cannot update {path}: {error}. It is as it was.") from error


def set_style(path: Path, layer: str, qml: str) -> None:
    """Store a layer's style. It is the default unless the user has saved one of their own."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(_STYLE_TABLE)
        database.execute(
            "INSERT OR IGNORE INTO gpkg_contents (table_name, data_type, identifier, srs_id)"
            " VALUES ('layer_styles', 'attributes', 'layer_styles', 0)"
        )
        database.execute(
            "DELETE FROM layer_styles WHERE f_table_name = ? AND styleName = 'Landtrace'", [layer]
        )
        database.execute(
            "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name,"
            " f_geometry_column, styleName, styleQML, useAsDefault) VALUES ('', '', :layer, 'geom',"
            " 'Landtrace', :qml, NOT EXISTS (SELECT 1 FROM layer_styles WHERE f_table_name = :layer"
            " AND useAsDefault))",
            {"layer": layer, "qml": qml},
        )
