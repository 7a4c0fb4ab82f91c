"""Ctrl-C, which on Windows is no signal to a program but an event in its console."""

import signal
import subprocess
import sys

OWN_CONSOLE = getattr(subprocess, "CREATE_NO_WINDOW", 0)
"""The `creationflags` of a program that is to be interrupted."""
_PRESS = """
import ctypes, sys
windows = ctypes.windll.kernel32
windows.FreeConsole()
assert windows.AttachConsole(int(sys.argv[1]))
windows.SetConsoleCtrlHandler(None, True)
assert windows.GenerateConsoleCtrlEvent(0, 0)
"""


def press_ctrl_c(process):
    if sys.platform == "win32":
        command = [sys._base_executable, "-c", _PRESS, str(process.pid)]
        subprocess.run(command, check=True, creationflags=OWN_CONSOLE)
    else:
        process.send_signal(signal.SIGINT)
