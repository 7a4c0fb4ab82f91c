"""What an installation says, with no secrets in it, and the report of one that fails."""

import platform
import re
import tempfile
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from urllib.parse import unquote

from ..client import EngineError, Listener
from .errors import GET_VISUAL_CPP, InstallCancelled, InstallError

HIDDEN = "***"
SHORTEST_SECRET = 4
"""Shorter ones are hidden only in addresses, as they would match parts of ordinary words."""


class SetupLog:
    """A listener for the steps inside its `with`.

    If one fails, it writes a log file, and raises an InstallError that names the step and the file.
    """

    def __init__(self, listener: Listener, environment: Mapping[str, str]) -> None:
        self._listener = listener
        self._secrets = _secrets_in(environment)
        self._step = "Starting"
        self._lines = [f"{platform.platform()}, Python {platform.python_version()}"]

    def step(self, name: str) -> None:
        self._step = name
        self.log(f"{name}.", False)

    def note(self, text: str) -> None:
        """A line for the file alone."""
        self._lines.append(text)

    def log(self, text: str, warning: bool) -> None:
        self.note(text)
        self._listener.log(self._hidden(text), warning)

    def progress(self, stage: str, fraction: float) -> None:
        self._listener.progress(stage, fraction)

    def cancelled(self) -> bool:
        return self._listener.cancelled()

    def __enter__(self) -> "SetupLog":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if not isinstance(error, Exception) or isinstance(error, InstallCancelled):
            return
        message = f'Setup failed at the step "{self._step}". {error}'
        if isinstance(error, EngineError):
            if error.kind == "Cancelled":
                return
            self.note(error.details)
            message += _remedy_for_engine(error)
        self.note("".join(traceback.format_exception(error)))
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix="landtrace-setup-", suffix=".log", delete=False
        ) as file:
            file.write(self._hidden("\n".join(self._lines)))
        raise InstallError(
            self._hidden(message)
            + f"\nTo report this, attach {Path(file.name)}, from which logins have been removed."
        ) from None

    def _hidden(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        text = re.sub(r"(?<=://)[^/\s]+(?=@)", HIDDEN, text)
        return re.sub(r"(https?://[^\s?]+\?)[^\s)`']+", rf"\1{HIDDEN}", text)  # signed addresses


def _remedy_for_engine(error: EngineError) -> str:
    """A line on what to do about an engine that does not run. Its own errors have one already."""
    # A Visual C++ runtime that is too old has every file, and fails only when torch is loaded.
    said = f"{error} {error.details}"
    if re.search(r"WinError (126|127|1114)\b|DLL load failed|access violation", said):
        return f"\nMicrosoft's Visual C++ runtime may be too old. {GET_VISUAL_CPP}"
    if error.details or error.kind in ("Unusable", "Crashed"):
        return "\nRun the installation again in the mode repair."
    return ""


def _secrets_in(environment: Mapping[str, str]) -> list[str]:
    """Tokens, and the logins in the addresses of indexes and proxies, longest first."""
    secrets = set()
    for name, value in environment.items():
        if re.search("TOKEN$|PASSWORD$|SECRET", name.upper()):
            secrets.add(value)
        elif re.search("INDEX|PROXY|MIRROR|ENDPOINT", name.upper()):
            login = value.rpartition("@")[0].split("://", 1)[-1]
            password = login.partition(":")[2]
            secrets |= {login, password, unquote(password)}
    return sorted((s for s in secrets if len(s) >= SHORTEST_SECRET), key=len, reverse=True)
