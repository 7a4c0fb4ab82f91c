"""The public face of a job in Python: its options as documented parameters, and checked paths."""

import difflib
import functools
import inspect
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from landtrace.errors import InputError
from landtrace.options import Options

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

Locations = str | Path | Sequence[str | Path]
"""One file, folder or URL, or several."""


def verb(
    options: type[Options] = Options,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Show a job's `**options` as keyword parameters, in its signature and its docstring.

    A call that does not fit that signature, or that gives something else for a path, raises
    `InputError`.
    """

    def decorate(job: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = _signature(job, options)

        @functools.wraps(job)
        def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            _check_call(job.__name__, signature, args, kwargs)
            return job(*args, **kwargs)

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


def _check_call(
    name: str, signature: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    for key in kwargs.keys() - signature.parameters.keys():
        hints = difflib.get_close_matches(key, signature.parameters) or signature.parameters
        raise InputError(f"{name} has no parameter {key}; did you mean {' or '.join(hints)}?")
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise InputError(f"{name} cannot be called so: {error}.") from None
    for key, value in given.items():
        annotation = signature.parameters[key].annotation
        if annotation == Locations:
            several = isinstance(value, list | tuple)
            fits = all(map(_is_path, value if several else [value]))
        elif annotation in (str | Path, str | Path | None):
            fits = _is_path(value) or isinstance(value, annotation)
        else:
            continue
        if not fits:
            raise InputError(f"{key} is {textwrap.shorten(repr(value), 60)}; expected a path.")


def _is_path(value: object) -> bool:
    return isinstance(value, str | Path)
