"""How an installation ends early."""


class InstallError(Exception):
    """The installation failed or was cancelled. The message says what to do."""


class InstallCancelled(InstallError):  # noqa: N818
    """The user stopped it, so there is nothing to report."""
