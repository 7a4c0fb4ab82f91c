"""How an installation ends early."""

GET_VISUAL_CPP = (
    "Install https://aka.ms/vs/17/release/vc_redist.x64.exe and run the installation again. Without"
    " an administrator's rights, install from an offline bundle, which has the runtime in it."
)


class InstallError(Exception):
    """The installation failed or was cancelled. The message says what to do."""


class InstallCancelled(InstallError):  # noqa: N818
    """The user stopped it, so there is nothing to report."""
