"""In QGIS, the engine's messages name the dialog's labels and never a flag."""

import ast
import json
import re
from pathlib import Path

import pytest
import typer

from landtrace import option_fields, options
from landtrace.cli.main import app
from qgis_plugin.messages import COMMAND_LINE_PHRASES, FILE_FLAGS, Control, Wording
from tasks import ROOT
from tests.scenes import blobs, painted, write

FLAG = r"(?<![\w-])--[a-z]"
CONTROLS = {
    "--crs": Control('"CRS"'),
    "--classes": Control('"Classes"'),
    "--device": Control('"Device"'),
    "--imagery": Control('"Imagery"'),
    "--nodata": Control('"Nodata value"'),
    "--overwrite": Control('"Replace"', is_tick_box=True),
    "--block-size": None,
    "--teacher": None,
    "--tile-size": None,
}


def texts_in(node):
    """The strings in code, docstrings apart, with x for what an f-string fills in."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "x" for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


@pytest.fixture(scope="module")
def messages():
    """All that the engine and training can say in the command line's terms."""
    sources = [*ROOT.glob("engine/**/*.py"), *ROOT.glob("training/**/*.py")]
    return [
        text
        for path in sources
        if path.parent.name != "cli" or path.name in ("running.py", "worker.py")
        for text in texts_in(ast.parse(path.read_text("utf-8")))
        if " " in text and re.search(rf"{FLAG}|=FILE|`landtrace ", text)
    ]


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("Give the CRS with --crs.", 'Give the CRS with "CRS".'),
        ("Rename it, or give --overwrite to go on.", 'Rename it, or tick "Replace" to go on.'),
        ("It is fill. --nodata none keeps it.", 'It is fill. "Nodata value" set to none keeps it.'),
        ("Give --nodata -9999.5. Else stop.", 'Give "Nodata value" set to -9999.5. Else stop.'),
        ("As in --classes 255=water, say.", 'As in "Classes" set to 255=water, say.'),
        ("--classes names 3 classes.", '"Classes" names 3 classes.'),
        ("--imagery 2024.tif is empty.", '"Imagery" 2024.tif is empty.'),
        ("No memory. Close programs, or lower --block-size.", "No memory. Close programs."),
        (
            "No memory. Close programs, lower --tile-size, or set --device to cpu.",
            'No memory. Close programs, or set "Device" to cpu.',
        ),
        ("No labels. Or else, a --teacher can label it. Sorry.", "No labels. Sorry."),
        ("It cannot be used beside a --teacher.", "It cannot be used beside a teacher."),
        ("GDAL says: try --config X.", "GDAL says: try --config X."),
    ],
)
def test_a_message_in_a_dialogs_words(said, shown):
    assert Wording(CONTROLS)(said) == shown


@pytest.mark.parametrize(
    ("arguments", "own"),
    [
        ({"output": Path("/maps/try --crs 2/a.tif")}, str(Path("/maps/try --crs 2/a.tif"))),
        ({"inputs": ["C:\\maps\\St. Anne --teacher copy.tif"]}, "St. Anne --teacher copy.tif"),
        ({"labels": ["a.gpkg|layername=old --nodata none"]}, "a.gpkg:old --nodata none"),
        ({"aoi": [{"name": "north, or give --block-size 5"}]}, "north, or give --block-size 5"),
        ({}, "'a layer --crs in a file'"),
        ({}, "/maps/a--crs/--crs.tif"),
    ],
)
def test_the_users_own_text_stays(arguments, own):
    said = f"{own} has no CRS. Give that of {own} with --crs."
    assert Wording(CONTROLS, arguments)(said) == said.removesuffix("--crs.") + '"CRS".'


def test_the_plugin_knows_every_flag_and_no_phrase_that_is_gone(messages):
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for c in commands for p in c.params for flag in p.opts if flag.startswith("--")}
    jobs = [kind for kind in vars(options).values() if hasattr(kind, "described")]
    of_options = {option_fields.flag_of(name) for job in jobs for name, _, _ in job.described()}
    assert set(FILE_FLAGS) == flags - of_options - {"--json"}
    for phrase in COMMAND_LINE_PHRASES:
        assert any(re.search(phrase, text) for text in messages), phrase


def test_no_dialog_shows_a_flag_whatever_the_engine_says(qgis, messages):
    shown = qgis.python(
        """
        from landtrace_qgis.messages import Wording
        provider = QgsApplication.processingRegistry().providerById("landtrace")
        own = [type(algorithm)().create() for algorithm in provider.algorithms()]
        return {a.name(): list(map(Wording(a.controls()), json.loads(messages))) for a in own}
        """,
        messages=json.dumps(messages),
    )
    assert len(messages) > 80
    for name, texts in shown.items():
        assert not [text for text in texts if re.search(rf"{FLAG}|=FILE|`landtrace ", text)], name
    assert any('tick "Replace files that Landtrace did not write"' in t for t in shown["apply"])
    assert any("with Raster > Projections > Assign Projection" in t for t in shown["assess"])
    assert any('made the map as "Start from" (FROM)' in t for t in shown["train"])


def test_the_log_and_the_error_of_a_job_are_reworded_but_for_its_paths(qgis, tmp_path):
    classes = write(tmp_path / "old --crs maps" / "a --shape b.tif", blobs((64, 64)))
    taken = write(classes.with_name("my --classes notes.fgb"), painted(blobs((8, 8))))
    said = qgis.refusal("vectorise", INPUT=classes, OUTPUT=taken)
    assert 'Name them with "Classes" (CLASSES).' in said
    assert f"{taken} exists" in said and 'or tick "Replace files that' in said
