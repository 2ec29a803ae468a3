"""The settings as ROS parameters."""

from __future__ import annotations

from collections.abc import Callable
from difflib import get_close_matches

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from evsr_ros.errors import EvsrError, SettingsError
from evsr_ros.pipeline.settings import RUN_TIME_SETTINGS, Settings, make_settings, value_range


def declare_settings(node: Node, initial: Settings) -> Settings:
    """Declare a parameter for each setting. ROS arguments win over `initial`."""
    # ROS ignores a parameter that is never declared. A shared file may hold other nodes' too.
    for name in node._parameter_overrides.keys() - Settings.model_fields.keys():
        for close in get_close_matches(name, Settings.model_fields, n=1, cutoff=0.75):
            node.get_logger().warning(f"there is no setting {name!r} (did you mean {close}?)")
    return make_settings(
        **{
            name: node.declare_parameter(name, value, _describe(name)).value
            for name, value in initial.model_dump().items()
        }
    )


def follow_changes(node: Node, settings: Settings, apply: Callable[[Settings], None]) -> None:
    """Call `apply` with each valid change. If it raises `EvsrError`, the change is refused."""

    def on_set(parameters: list[Parameter]) -> SetParametersResult:
        nonlocal settings
        values = {p.name: p.value for p in parameters if p.name in Settings.model_fields}
        try:
            for name, value in values.items():
                if value is None:
                    raise SettingsError(f"{name} needs a value")
            if (changed := settings.changed(**values)) != settings:
                apply(changed)
                settings = changed
                node.get_logger().info(", ".join(f"{k} is now {v}" for k, v in values.items()))
        except EvsrError as error:
            node.get_logger().warning(f"refused: {error}")
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_set)


def _describe(name: str) -> ParameterDescriptor:
    # Settings does all the checking, so that `scale:=2` is a real and each refusal reads alike.
    span = value_range(name)
    return ParameterDescriptor(
        description=Settings.model_fields[name].description or "",
        additional_constraints=f"from {span[0]:g} to {span[1]:g}" if span else "",
        dynamic_typing=True,
        read_only=name not in RUN_TIME_SETTINGS,
    )
