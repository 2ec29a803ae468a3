"""Starts the node `evsr` on a driver's topics.

An argument wins over the `config` file, and the file over the defaults.
"""

from __future__ import annotations

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from evsr_ros.pipeline.settings import Settings, load_settings, make_settings, node_parameters

TOPICS = {
    "image": ("image_topic", "/event_camera/image_raw"),
    "camera_info": ("camera_info_topic", "/event_camera/camera_info"),
    "events": ("event_topic", "/event_camera/events"),
}


def generate_launch_description() -> LaunchDescription:
    # Empty means unset: a real default here would override the config file.
    optional = {
        "config": "A ROS parameter file, or a YAML mapping of settings.",
        "namespace": "The node's namespace.",
        "use_sim_time": "true to follow /clock.",
        **{
            name: f"{field.description} Unless set: {field.default!r}."
            for name, field in Settings.model_fields.items()
        },
    }
    topics = [
        DeclareLaunchArgument(argument, default_value=default, description=f"The input `{topic}`.")
        for topic, (argument, default) in TOPICS.items()
    ]
    others = [
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in optional.items()
    ]
    return LaunchDescription([*topics, *others, OpaqueFunction(function=start_node)])


def start_node(context: LaunchContext) -> list[Node]:
    def argument(name: str) -> str:
        return LaunchConfiguration(name).perform(context)

    parameters = {}
    if config := argument("config"):
        node = "/".join(["", *filter(None, argument("namespace").split("/")), "evsr"])
        settings = load_settings(config, node=node).model_dump(exclude_unset=True)
        parameters = {**node_parameters(config, node=node), **settings}
    given = {name: argument(name) for name in Settings.model_fields if argument(name)}
    if "factor" in given:
        given.setdefault("rate", "0")  # Or a rate in the file would override the argument.
    parameters.update(make_settings(**given).model_dump(exclude_unset=True))
    if argument("use_sim_time"):
        parameters["use_sim_time"] = argument("use_sim_time").lower() in ("true", "1")
    return [
        Node(
            package="evsr_ros",
            executable="evsr_node",
            name="evsr",
            namespace=argument("namespace") or None,
            parameters=[parameters] if parameters else None,
            remappings=[(topic, argument(name)) for topic, (name, _) in TOPICS.items()],
            output="screen",
        )
    ]
