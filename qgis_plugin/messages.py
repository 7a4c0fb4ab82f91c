"""The engine's messages in a dialog's words. This module needs only the standard library.

The engine names an option by its command-line flag. Here a flag becomes the label of its parameter,
and advice that cannot be followed in the dialog is left out.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

FILE_FLAGS = (
    *("--aoi", "--arch", "--fetch", "--footprints", "--from", "--imagery", "--labels", "--model"),
    *("--output", "--probabilities", "--recipe", "--report", "--set", "--split", "--split-by"),
    *("--teacher", "--val", "--vectors"),
)
"""The flags that are not among the engine's `options`."""

COMMAND_LINE_PHRASES = {
    r", as in [^,=]+=FILE, or(?= with )": "",
    r" or as in NAME=FILE": "",
    r", or by giving --labels as [^=]+=FILE or as [^=]+=FILE": "",
    r"`landtrace train`": '"Train a model"',
    r"--scheduler needs": "A cluster needs",
}

_FLAG = r"(?<![^\s(])--[a-z]+(?:-[a-z]+)*(?=[,.;:)]*(?:\s|$))"
_TAKES_VALUE = r"--(?:classes|device|labelling|nodata|precision|set|value-range)"
_VALUE = r"(?:none|cpu|fp32|complete|sparse)\b|-?\d\S*?(?=[,.]?(?:\s|$))|\S+=\S*[^\s,.]"
_HIDDEN = "\ue000"
"""A private-use character, on both sides of the number of a text that is set aside."""


@dataclass(frozen=True)
class Control:
    """How a message names a parameter, and whether that is a tick box."""

    words: str
    is_tick_box: bool = False


class Wording:
    """Rewrites one job's messages.

    `controls` has every flag, with None for those that the dialog lacks. The texts in the job's
    `arguments`, such as paths and layer names, are the user's and stay as they are.
    """

    def __init__(self, controls: Mapping[str, Control | None], arguments: Any = ()) -> None:
        self._controls = controls
        own = {text for text in _texts_in(arguments) if re.search(r"--|\. |=FILE", text)}
        quoted = r"(?<!\w)'[^']*--[^']*'(?!\w)"  # a name that the engine has read in a file
        self._own = "|".join([*map(re.escape, sorted(own, key=len, reverse=True)), quoted])

    def __call__(self, message: str) -> str:
        aside: list[str] = []

        def set_aside(match: re.Match[str]) -> str:
            aside.append(match[0])
            return f"{_HIDDEN}{len(aside) - 1}{_HIDDEN}"

        text = re.sub(self._own, set_aside, message)
        for phrase, replacement in COMMAND_LINE_PHRASES.items():
            text = re.sub(phrase, replacement, text)
        text = self._with_labels(self._without_idle_advice(text))
        return re.sub(rf"{_HIDDEN}(\d+){_HIDDEN}", lambda match: aside[int(match[1])], text)

    def _is_out_of_reach(self, text: str) -> bool:
        """Whether it has flags, and the dialog has a parameter for none of them."""
        flags = [flag for flag in re.findall(_FLAG, text) if flag in self._controls]
        return bool(flags) and not any(self._controls[flag] for flag in flags)

    def _without_idle_advice(self, text: str) -> str:
        clause = rf", (?:or )?(?:lower|raise|give) {_FLAG}[^,.]*"
        text = re.sub(clause, lambda m: "" if self._is_out_of_reach(m[0]) else m[0], text)
        cause, *advice = re.split(r"(?<=\.) (?=[A-Z]|--)", text)
        return " ".join([cause, *(line for line in advice if not self._is_out_of_reach(line))])

    def _with_labels(self, text: str) -> str:
        def label(match: re.Match[str]) -> str:
            verb, flag = match.groups("")
            if flag not in self._controls:
                return match[0]
            control = self._controls[flag] or Control(flag[2:].replace("-", " "))
            if verb and control.is_tick_box:
                verb = "Tick " if verb.istitle() else "tick "
            return verb + control.words

        text = re.sub(rf"(?<!\S)({_TAKES_VALUE}) ({_VALUE})", r"\1 set to \2", text)
        return re.sub(rf"(\b[Gg]ive )?({_FLAG})", label, text)


def _texts_in(value: Any) -> Iterator[str]:
    """Each text, and each part of it that a message may show alone: a folder, a file, a layer."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, str | PurePath):
        yield str(value)
        for part in re.split(r"[/\\|:=,;]", str(value)):
            yield part
            yield part.rpartition(".")[0]
