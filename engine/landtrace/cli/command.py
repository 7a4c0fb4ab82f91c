"""What every command shares: options, logging, the progress bar, JSON and exit codes."""

import functools
import inspect
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Protocol

import typer

from landtrace.cli.running import GRACE, explain, leave, logging_to, run_until, to_json
from landtrace.core.process import prepare_process
from landtrace.core.progress import Progress
from landtrace.errors import Cancelled, InputError, LandtraceError
from landtrace.option_fields import Option, Options, flag_of
from landtrace.options import DeviceOptions

_TYPES = {"integer": int, "number": float}


class Result(Protocol):
    """A dataclass that is printed as JSON with --json, and as its summary otherwise."""

    def summary(self) -> str: ...


def command(
    options: type[Options] = Options, grace: float = GRACE
) -> Callable[[Callable[..., Result]], Callable[..., None]]:
    """Make a command of `job(its own arguments, progress, **options)`.

    After Ctrl-C the job has `grace` seconds to tidy up.
    """

    def decorate(job: Callable[..., Result]) -> Callable[..., None]:
        @functools.wraps(job)
        def run(*, as_json: bool, **arguments: Any) -> None:
            prepare_process(networks=issubclass(options, DeviceOptions))
            stop = threading.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: stop.set())
            try:
                with _console() as progress:
                    work = functools.partial(job, **arguments)
                    result = run_until(stop, work, progress, grace)
            except Cancelled:
                leave(130, "Cancelled.")
            except (LandtraceError, OSError, MemoryError) as error:
                leave(2 if isinstance(error, InputError) else 1, f"Error: {explain(error)}")
            print(to_json(result) if as_json else result.summary())

        own = inspect.signature(job).parameters
        json_flag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
        parameters = [
            *(p for name, p in own.items() if name not in ("progress", "options")),
            *(_parameter(*described) for described in options.described()),
            _keyword("as_json", json_flag, False),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in parameters}
        return run

    return decorate


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def _parameter(name: str, option: Option, default: Any) -> inspect.Parameter:
    kind = bool if option.kind == "flag" else _TYPES.get(option.kind, str) | None
    described = typer.Option(flag_of(name), help=option.help, metavar=option.metavar)
    return _keyword(name, Annotated[kind, described], default)


@contextmanager
def _console() -> Iterator[Progress]:
    """The log on stderr, under a progress bar; without a terminal, a line for each tenth."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = (bars.TextColumn("{task.description}"), bars.BarColumn(), bars.TaskProgressColumn())
    bar = bars.Progress(
        *columns,
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        console=console,
        transient=True,
        speed_estimate_period=300,
        disable=not console.is_terminal,
    )
    tasks: dict[str, bars.TaskID] = {}

    def progress(stage: str, fraction: float) -> None:
        if stage not in tasks:
            tasks[stage] = bar.add_task(stage, total=1)
        task = bar.tasks[tasks[stage]]
        tenth = int(10 * fraction) > int(10 * task.completed)
        bar.update(task.id, completed=fraction)
        if bar.disable and tenth and (task.elapsed or 0) > 5 and task.time_remaining:
            console.out(f"{stage}: {fraction:.0%}, {task.time_remaining:.0f} s left")

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            prefix = "Warning: " if record.levelno >= logging.WARNING else ""
            console.out(prefix + record.getMessage(), highlight=False)

    with logging_to(Handler()), bar:
        yield progress
