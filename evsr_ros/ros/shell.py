"""The node `evsr`: topics and parameters around the live pipeline."""

from __future__ import annotations

import gc
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager

from rclpy.exceptions import ParameterException
from rclpy.node import Node

from evsr_ros.errors import EvsrError, SettingsError
from evsr_ros.heap import release_free_memory
from evsr_ros.pipeline.live import LivePipeline
from evsr_ros.pipeline.settings import Settings
from evsr_ros.ros.diagnostics import Diagnostics
from evsr_ros.ros.inputs import Inputs
from evsr_ros.ros.loop import Loop
from evsr_ros.ros.outputs import Outputs
from evsr_ros.ros.parameters import follow_changes

_GRAPH_PERIOD_S = 0.05
_DIAGNOSTICS_PERIOD_S = 0.5
_RELEASE_PERIOD_S = 5.0


def serve(node: Node, settings: Settings, transport: str) -> None:
    """Run until the session is interrupted. Raises `EvsrError` if the worker dies."""
    failures: list[BaseException] = []
    with _refusing_bad_overrides():
        outputs = Outputs(node)
    # Subscribing waits for the warm-up, so that no stale input is queued behind it.
    with closing(LivePipeline(settings, outputs.publish, failures.append)) as pipeline:
        loop = Loop(node)
        with _refusing_bad_overrides():
            inputs = Inputs(loop, pipeline, settings.image_bits)
        diagnostics = Diagnostics(node, pipeline, inputs, outputs, transport)
        follow_changes(node, settings, pipeline.reconfigure)
        outputs.follow_subscribers(pipeline)
        loop.every(_GRAPH_PERIOD_S, inputs.follow_publishers)
        loop.every(_GRAPH_PERIOD_S, lambda: outputs.follow_subscribers(pipeline))
        loop.every(_DIAGNOSTICS_PERIOD_S, diagnostics.publish)
        loop.every(_RELEASE_PERIOD_S, release_free_memory)
        gc.collect()
        gc.freeze()
        node.get_logger().info(
            f"ready: {settings.model} in {settings.mode} mode, on {inputs.image.name} and "
            f"{inputs.events.name}, over {transport}"
        )
        loop.run(until=lambda: failures)
        if failures:
            raise _report_death(node, diagnostics, failures[0])


def _report_death(node: Node, diagnostics: Diagnostics, cause: BaseException) -> EvsrError:
    if not isinstance(cause, EvsrError):  # A bug, so its place in the code matters.
        node.get_logger().error("".join(traceback.format_exception(cause)))
    reason = f"the worker died: {type(cause).__name__}: {' '.join(str(cause).split())}"
    diagnostics.publish_failure(reason)
    return EvsrError(reason)


@contextmanager
def _refusing_bad_overrides() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ParameterException) as error:
        raise SettingsError(f"a topic cannot be opened: {error.args[0]}") from None
