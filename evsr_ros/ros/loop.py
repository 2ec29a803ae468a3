"""A single-threaded loop for topics that carry hundreds of messages a second."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.subscription import Subscription

from evsr_ros.ros.session import interrupted

_SERVICE_PERIOD_S = 0.05
_MOST_SUBSCRIPTIONS = 16
_MOST_MESSAGES_IN_A_ROW = 64
"""So that a flood on one topic starves nothing else."""


class _HiddenFromExecutor(MutuallyExclusiveCallbackGroup):
    def can_execute(self, entity: object) -> bool:
        return False


class Loop:
    """Hands over serialised messages, runs periodic jobs, and serves the node's parameters.

    rclpy's executor rebuilds its wait set in Python for each message, which triples the cost of
    one. Here the subscriptions have a wait set of their own, and the executor is polled for the
    rest. Periods go by the steady clock, so they go on while simulated time is paused.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        self._subscriptions: list[Subscription] = []
        self._group = _HiddenFromExecutor()
        self._jobs: list[tuple[float, Callable[[], object]]] = []
        self._due_s: list[float] = []
        context: Any = node.context.handle
        self._wait_set = rclpy_implementation.WaitSet(_MOST_SUBSCRIPTIONS, 0, 0, 0, 0, 0, context)
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        self.every(_SERVICE_PERIOD_S, lambda: executor.spin_once(timeout_sec=0))

    def subscribe(
        self,
        message_type: Any,
        topic: str,
        callback: Callable[[bytes], Any],
        qos: QoSProfile,
        overrides: QoSOverridingOptions | None = None,
    ) -> Subscription:
        subscription = self.node.create_subscription(
            message_type,
            topic,
            callback,
            qos,
            callback_group=self._group,
            qos_overriding_options=overrides,
            raw=True,
        )
        self._subscriptions.append(subscription)
        return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        self._subscriptions.remove(subscription)
        self.node.destroy_subscription(subscription)

    def every(self, period_s: float, job: Callable[[], object]) -> None:
        self._jobs.append((period_s, job))
        self._due_s.append(time.monotonic() + period_s)

    def run(self, until: Callable[[], object] = lambda: False) -> None:
        """Go on until the session is interrupted or `until` gives something true."""
        while not (interrupted.is_set() or until()):
            now_s = time.monotonic()
            wait_s = min(self._due_s) - now_s
            self._receive(max(wait_s, 0))
            if wait_s <= 0:
                self._run_jobs(now_s)

    def _receive(self, wait_s: float) -> None:
        if not self._subscriptions:
            time.sleep(wait_s)
            return
        self._wait_set.clear_entities()
        for subscription in self._subscriptions:
            self._wait_set.add_subscription(subscription.handle)
        self._wait_set.wait(int(wait_s * 1e9))
        for index, subscription in enumerate(self._subscriptions):
            if self._wait_set.is_ready("subscription", index):
                self._drain(subscription)

    def _drain(self, subscription: Any) -> None:
        for _ in range(_MOST_MESSAGES_IN_A_ROW):
            taken = subscription.handle.take_message(subscription.msg_type, True)
            if taken is None:
                return
            subscription.callback(taken[0])

    def _run_jobs(self, now_s: float) -> None:
        for index, (period_s, job) in enumerate(self._jobs):
            if self._due_s[index] <= now_s:
                self._due_s[index] = now_s + period_s
                job()
