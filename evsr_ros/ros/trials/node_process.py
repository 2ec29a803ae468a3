"""The node in a process of its own, started as a user starts it."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from evsr_ros.errors import EvsrError

COMMAND = (sys.executable, "-m", "evsr_ros", "node")
CAMERA_TOPICS = {"image": "image_raw", "camera_info": "camera_info", "events": "events"}

_PATIENCE_S = 300
"""Enough to compile every kernel on a small, busy computer."""


class NodeProcess:
    """`namespace`/evsr, which listens to the topics under `namespace`/camera."""

    def __init__(
        self,
        namespace: str,
        parameters: Mapping[str, object],
        command: Sequence[str] = COMMAND,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.namespace = namespace
        arguments = [*command, "--ros-args", "-r", f"__ns:={namespace}"]
        for topic, name in CAMERA_TOPICS.items():
            arguments += ["-r", f"{topic}:=camera/{name}"]
        for name, value in parameters.items():
            arguments += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._started_s = time.monotonic()
        self.process = subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log, env=environment
        )

    @property
    def log(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size, 0).decode(errors="replace")

    def wait_until_ready(self) -> float:
        """Returns the seconds since the process was started."""
        while "ready: " not in self.log:
            self.require_alive()
            if time.monotonic() - self._started_s > _PATIENCE_S:
                raise EvsrError(f"the node was not ready after {_PATIENCE_S} s")
            time.sleep(0.02)
        return time.monotonic() - self._started_s

    def require_alive(self) -> None:
        if (status := self.process.poll()) is not None:
            last_words = (self.log.strip().splitlines() or [""])[-1].removeprefix("evsr: ")
            raise EvsrError(f"the node ended with status {status}: {last_words}")

    def memory_mb(self, field: str = "VmRSS") -> float:
        """Resident memory, shared segments included. `VmHWM` is its peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        kilobytes = re.search(rf"{field}:\s*(\d+)", status)
        return int(kilobytes[1]) * 1024 / 1e6 if kilobytes else 0.0

    def stop(self) -> int:
        """Press Ctrl-C, and return the exit status."""
        self.process.send_signal(signal.SIGINT)
        try:
            return self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def close(self) -> None:
        self.stop()
        self._log.close()
