"""`/diagnostics`: rates, age, losses, the clock's offset, and why nothing is coming out."""

from __future__ import annotations

import re
import socket
import time
from collections import deque
from dataclasses import asdict

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from evsr_ros.pipeline.live import LivePipeline
from evsr_ros.pipeline.status import Status
from evsr_ros.ros.inputs import SILENCE_S, Inputs
from evsr_ros.ros.outputs import Outputs

_REPORTS_IN_A_RATE = 5
_LOG_AGAIN_S = 30.0


class Diagnostics:
    """Publishes one status, and logs each problem when it first appears."""

    def __init__(
        self, node: Node, pipeline: LivePipeline, inputs: Inputs, outputs: Outputs, transport: str
    ) -> None:
        self._node, self._pipeline, self._inputs, self._outputs = node, pipeline, inputs, outputs
        self._transport = transport
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._history = deque([(time.monotonic(), self._counts(Status()))], _REPORTS_IN_A_RATE)
        self._logged_s: dict[str, float] = {}

    def publish(self) -> None:
        status = self._pipeline.status()
        rates = self._rates(status)
        level, problems = self._judge(status, rates)
        received = {
            "images_received": self._inputs.image.messages,
            "packets_received": self._inputs.events.messages,
        }
        values = {**rates, **received, **asdict(status), "transport": self._transport}
        del values["problems"]
        healthy = f"{rates['output_rate_hz']:.0f} frames/s, {status.age_ms:.1f} ms old"
        self._send(level, "; ".join(problems) or healthy, values)
        self._log(problems)

    def publish_failure(self, reason: str) -> None:
        self._send(DiagnosticStatus.ERROR, reason, {})

    def _counts(self, status: Status) -> dict[str, int]:
        return {
            "output_rate_hz": self._outputs.frames,
            "image_rate_hz": self._inputs.image.messages,
            "packet_rate_hz": self._inputs.events.messages,
            "event_rate_hz": status.events,
        }

    def _rates(self, status: Status) -> dict[str, float]:
        now_s, counts = time.monotonic(), self._counts(status)
        self._history.append((now_s, counts))
        then_s, earlier = self._history[0]
        return {name: (count - earlier[name]) / (now_s - then_s) for name, count in counts.items()}

    def _judge(self, status: Status, rates: dict[str, float]) -> tuple[bytes, list[str]]:
        """ERROR where no frames come out, WARN where they may be poor or few."""
        silent = [i for i in (self._inputs.image, self._inputs.events) if i.silent_s > SILENCE_S]
        problems = [*(source.why_silent() for source in silent), *status.problems]
        if rates["output_rate_hz"] > 0:
            return DiagnosticStatus.WARN if problems else DiagnosticStatus.OK, problems
        if problems:
            return DiagnosticStatus.ERROR, [f"no frames: {problems[0]}", *problems[1:]]
        return DiagnosticStatus.WARN, [f"waiting for images on {self._inputs.image.name}"]

    def _send(self, level: bytes, message: str, values: dict[str, object]) -> None:
        node = f"{self._node.get_namespace()}/{self._node.get_name()}".lstrip("/")
        status = DiagnosticStatus(
            level=level,
            name=f"{node}: pipeline",
            message=message,
            hardware_id=socket.gethostname(),
            values=[
                KeyValue(key=key, value=f"{value:.3f}" if isinstance(value, float) else str(value))
                for key, value in values.items()
            ],
        )
        report = DiagnosticArray(status=[status])
        report.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(report)

    def _log(self, problems: list[str]) -> None:
        now_s = time.monotonic()
        self._logged_s = {k: s for k, s in self._logged_s.items() if now_s - s < _LOG_AGAIN_S}
        for problem in problems:
            kind = re.sub(r"^no frames: |[\d.,]+", "", problem)
            if kind not in self._logged_s and not problem.startswith("waiting"):
                self._logged_s[kind] = now_s
                self._node.get_logger().warning(problem)
