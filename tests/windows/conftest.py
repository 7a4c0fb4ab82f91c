import os
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def share():
    """An empty folder on a network share."""
    if "LANDTRACE_SHARE" not in os.environ:
        pytest.skip(r"needs `tasks.py test --windows`, or \\server\share in LANDTRACE_SHARE")
    with tempfile.TemporaryDirectory(" é", dir=os.environ["LANDTRACE_SHARE"]) as folder:
        yield Path(folder)
