"""A place for numba's compiled code on a robot whose home and install folders are read-only."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path


def ensure_cache_folder() -> None:
    """Call before numba is imported. With nowhere to write, it refuses to define a function."""
    home_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    usual = Path(__file__).parent / "__pycache__", Path(home_cache, "numba")
    if os.environ.get("NUMBA_CACHE_DIR") or any(map(_can_write, usual)):
        return
    folder = Path(tempfile.gettempdir(), f"evsr_ros-numba-{os.getuid()}")
    # The cache holds code that is run, so a folder that another user made will not do.
    is_ours = _can_write(folder, 0o700) and folder.lstat().st_uid == os.getuid()
    os.environ["NUMBA_CACHE_DIR"] = str(folder) if is_ours else tempfile.mkdtemp()


def _can_write(folder: Path, mode: int = 0o777) -> bool:
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)
