"""High-rate, high-resolution frames from a frame camera and an event camera.

The names in `__all__` are the Python interface (docs/python.md). Each is imported on first use,
so that importing the package loads neither torch nor ROS.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evsr_ros.compile_cache import ensure_cache_folder

if TYPE_CHECKING:
    from evsr_ros.errors import EvsrError as EvsrError
    from evsr_ros.events.types import Events as Events
    from evsr_ros.events.types import Packet as Packet
    from evsr_ros.frames.types import CameraInfo as CameraInfo
    from evsr_ros.frames.types import Frame as Frame
    from evsr_ros.frames.types import Keyframe as Keyframe
    from evsr_ros.pipeline.core import Pipeline as Pipeline
    from evsr_ros.pipeline.live import LivePipeline as LivePipeline
    from evsr_ros.pipeline.settings import Settings as Settings
    from evsr_ros.pipeline.settings import load_settings as load_settings
    from evsr_ros.pipeline.settings import make_settings as make_settings
    from evsr_ros.pipeline.status import Status as Status
    from evsr_ros.recordings.reader import open_recording as open_recording
    from evsr_ros.recordings.writer import open_writer as open_writer

__version__ = "0.1.0"

_HOMES = {
    "CameraInfo": "frames.types",
    "Events": "events.types",
    "EvsrError": "errors",
    "Frame": "frames.types",
    "Keyframe": "frames.types",
    "LivePipeline": "pipeline.live",
    "Packet": "events.types",
    "Pipeline": "pipeline.core",
    "Settings": "pipeline.settings",
    "Status": "pipeline.status",
    "load_settings": "pipeline.settings",
    "make_settings": "pipeline.settings",
    "open_recording": "recordings.reader",
    "open_writer": "recordings.writer",
}
__all__ = list(_HOMES)

ensure_cache_folder()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
