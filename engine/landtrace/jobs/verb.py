"""The public face of a job in Python: its options as documented parameters, and checked paths."""

import difflib
import functools
import inspect
import os
import reprlib
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from landtrace.core.progress import Progress
from landtrace.errors import InputError
from landtrace.option_fields import Options

Locations = str | Path | Sequence[str | Path]
"""One file, folder or URL, or several."""


def verb[**Arguments, Result](
    options: type[Options] = Options,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Show a job's `**options` as keyword parameters, in its signature and its docstring.

    A call that does not fit that signature, or that gives something else for a path, a
    text or a callback, raises `InputError`.
    """

    def decorate(job: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = _signature(job, options)

        @functools.wraps(job)
        def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            call = _bound(job.__name__, signature, args, kwargs)
            for name, value in call.arguments.items():
                call.arguments[name] = _checked(signature.parameters[name], value)
            return job(*call.args, **call.kwargs)

        checked.__signature__ = signature  # type: ignore[attr-defined]
        checked.__doc__ = _documented(inspect.getdoc(job) or "", options)
        return checked

    return decorate


def listed(locations: Locations) -> list[str | Path]:
    """One location or several, as a list."""
    return [locations] if isinstance(locations, str | Path) else list(locations)


def _signature(job: Callable[..., Any], options: type[Options]) -> inspect.Signature:
    own = inspect.signature(job)
    parameters = [p for p in own.parameters.values() if p.kind != p.VAR_KEYWORD]
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters += [
        inspect.Parameter(field.name, keyword, default=field.default, annotation=field.type)
        for field in fields(options)
    ]
    return own.replace(parameters=parameters)


def _documented(docstring: str, options: type[Options]) -> str:
    """The docstring with an entry for each option at the end of its `Args:`."""
    entries = [
        textwrap.fill(
            f"{name}: {option.help}", 96, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
        for name, option, _ in options.described()
    ]
    before, heading, after = docstring.partition("\n\nReturns:")
    return "\n".join([before, *entries]) + heading + after


def _bound(
    name: str, signature: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]
) -> inspect.BoundArguments:
    for key in kwargs.keys() - signature.parameters.keys():
        hints = difflib.get_close_matches(key, signature.parameters) or signature.parameters
        raise InputError(f"{name} has no parameter {key}; did you mean {' or '.join(hints)}?")
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"{name} cannot be called so: {error}.") from None


def _checked(parameter: inspect.Parameter, given: object) -> object:
    """An argument, with any path-like object as a `Path`, if it is what its annotation says."""
    annotation = parameter.annotation
    value = _as_path(given)
    if annotation == Locations:
        if isinstance(value, list | tuple | Iterator):  # such as what `Path.glob` returns
            value = [_as_path(item) for item in value]
        items = value if isinstance(value, list) else [value]
        fits = all(isinstance(item, str | Path) for item in items)
        expected = "a path or a list of paths"
    elif annotation in (str | Path, str | Path | None):
        fits = isinstance(value, annotation)
        expected = "a path"
    elif annotation in (str, str | None):
        fits = isinstance(value, annotation)
        expected = "a text"
    elif annotation == Sequence[str]:
        fits = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
        expected = "a list of texts"
    elif annotation == Progress:
        fits = callable(value)
        expected = "a function of a stage's name and the fraction done"
    else:
        return value
    if not fits:
        raise InputError(f"{parameter.name} is {reprlib.repr(given)}; expected {expected}.")
    return value


def _as_path(value: object) -> object:
    return Path(value) if isinstance(value, os.PathLike) else value
