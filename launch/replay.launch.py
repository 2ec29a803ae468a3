"""Plays a recording through the live node into the scorer, which reports at the end.

It also takes the node's settings and `config`, as pipeline.launch.py does.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from launch import Action, LaunchContext, LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
)
from launch.event_handlers import OnProcessExit
from launch.events.process import ProcessExited
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from evsr_ros.errors import EvsrError, SettingsError
from evsr_ros.evaluation.replay import Replay, ReplayOptions

CAMERA = {
    "image_topic": "/event_camera/image_raw",
    "camera_info_topic": "/event_camera/camera_info",
    "event_topic": "/event_camera/events",
}


def generate_launch_description() -> LaunchDescription:
    descriptions = {name: field.description for name, field in ReplayOptions.model_fields.items()}
    descriptions["report"] = "A new JSON file for the result."
    descriptions["slop_s"] = "How far the stamps of a frame and its truth may differ."
    arguments = [
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in descriptions.items()
    ]
    ending = RegisterEventHandler(OnProcessExit(on_exit=end_all))
    return LaunchDescription([*arguments, ending, OpaqueFunction(function=start)])


def start(context: LaunchContext) -> list[Action]:
    given = {name: value for name, value in context.launch_configurations.items() if value}
    if "scale" in given or "namespace" in given:
        raise SettingsError("a replay takes no namespace, and the size of the truth sets its scale")
    replay = Replay(**{name: given[name] for name in ReplayOptions.model_fields if name in given})
    scorer: dict[str, Any] = {"report": given.get("report", "")}
    if "slop_s" in given:
        scorer["slop_s"] = float(given["slop_s"])
    pipeline = PythonLaunchDescriptionSource(str(Path(__file__).with_name("pipeline.launch.py")))
    settings = {**CAMERA, "scale": str(replay.scale), "factor": str(replay.factor)}
    return [
        IncludeLaunchDescription(pipeline, launch_arguments=settings.items()),
        node("evsr_scorer", scorer, image=CAMERA["image_topic"], truth="/truth/image_raw"),
        node("evsr_replayer", replay.options.model_dump()),
    ]


def node(executable: str, parameters: dict[str, Any], **remappings: str) -> Node:
    # Without its type, a path such as 2024 would be read as a number.
    typed = {name: ParameterValue(v, value_type=type(v)) for name, v in parameters.items() if v}
    return Node(
        package="evsr_ros",
        executable=executable,
        parameters=[typed],
        remappings=list(remappings.items()),
        output="screen",
    )


def end_all(event: ProcessExited, context: LaunchContext) -> Shutdown | None:
    """The replayer's end stops the others. Any failure becomes the status of `ros2 launch`."""
    if event.returncode > 0:
        raise EvsrError(f"{event.process_name} failed, for the reason above")
    return None if context.is_shutdown else Shutdown(reason=f"{event.process_name} ended")
