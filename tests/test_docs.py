"""The manual's commands run, and its references match the code."""

import dataclasses
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import typer

import landtrace
from landtrace.cli.main import app
from landtrace_training.architectures import ARCHITECTURES
from landtrace_training.recipe import Recipe, load_recipe, recipe_names
from tasks import ROOT
from tests.scenes import landtrace_cli

PAGES = {
    path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
COMMANDS = typer.main.get_command(app).commands


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def flags_of(command):
    return {
        flag
        for parameter in COMMANDS[command].params
        for flag in parameter.opts
        if flag.startswith("--")
    }


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return landtrace.demo(tmp_path_factory.mktemp("demo")).image.parent


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("scripting.md", "polygons.md")))
        for name, text in sorted(PAGES.items())
        if any("landtrace " in block for block in blocks(text, "sh"))
    ],
)
def test_a_pages_examples_run(page, town, tmp_path):
    for line in "".join(blocks(PAGES[page], "sh")).splitlines():
        if line == "landtrace demo -o town":
            shutil.copytree(town, tmp_path / "town")
        else:
            run = landtrace_cli(*shlex.split(line)[1:], cwd=tmp_path)
            assert run.returncode == 0 and run.stdout, run.stderr
    for script in blocks(PAGES[page], "python"):
        assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)


def test_examples_that_need_the_readers_data_use_real_options():
    lines = [
        line
        for text in PAGES.values()
        for block in blocks(text, "console")
        for line in block.splitlines()
    ]
    used = [
        found.groups() for line in lines if (found := re.search(r"\blandtrace (\w+)(.*)", line))
    ]
    assert len(used) > 4
    for command, rest in used:
        assert set(re.findall(r"--[a-z-]+", rest)) <= flags_of(command)


def test_the_command_reference_has_every_option_and_no_other():
    sections = dict(
        re.findall(r"### landtrace (\w+)\n(.*?)(?=\n##|\Z)", PAGES["reference.md"], re.S)
    )
    assert set(sections) == set(COMMANDS)
    for command, text in sections.items():
        assert set(re.findall(r"^\| `(--[a-z-]+)", text, re.M)) == flags_of(command) - {"--json"}, (
            command
        )


def test_the_manual_has_every_recipe_key_and_architecture(tmp_path):
    text = PAGES["reference.md"]
    keys = {
        f"{table.name}.{key.name}"
        for table in dataclasses.fields(Recipe)
        for key in dataclasses.fields(table.type)
    }
    tables = "|".join(table.name for table in dataclasses.fields(Recipe))
    assert set(re.findall(rf"`((?:{tables})\.\w+)`", text)) == keys
    assert all(f"`{name}`" in text for name in recipe_names())
    assert all(f"`{name}`" in PAGES["training.md"] for name in ARCHITECTURES)
    (tmp_path / "r.toml").write_text(blocks(text, "toml")[0])
    assert load_recipe(tmp_path / "r.toml").model.settings == {"cprfm": False}


def test_links_lead_somewhere():
    for name, text in PAGES.items():
        for target in re.findall(r"\]\(([^)#:]+)[#)]", text):
            assert (ROOT / ("" if name == "README.md" else "docs") / target).exists(), (
                name,
                target,
            )
