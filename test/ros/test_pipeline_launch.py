"""How the launch file combines its arguments with a config file. Needs upstream's launch tools."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("launch_ros", reason="launch_ros comes only with a ROS installation")

from launch import LaunchContext
from launch.actions import DeclareLaunchArgument
from launch_ros.utilities import evaluate_parameters

from evsr_ros.errors import SettingsError
from evsr_ros.pipeline.settings import Settings

LAUNCH_FILE = Path(__file__).parents[2] / "launch" / "pipeline.launch.py"
CONFIG = """
/left/evsr:
  ros__parameters: {scale: 3, rate: 50.0, mode: predict, use_sim_time: true}
/right/evsr:
  ros__parameters: {scale: 4}
"""


def parameters(**arguments):
    launch, context = runpy.run_path(str(LAUNCH_FILE)), LaunchContext()
    context.launch_configurations.update(arguments)
    for action in launch["generate_launch_description"]().entities:
        if isinstance(action, DeclareLaunchArgument):
            action.execute(context)
    assert set(Settings.model_fields) <= set(context.launch_configurations)
    (node,) = launch["start_node"](context)
    (values,) = evaluate_parameters(context, node._Node__parameters) or [{}]
    return values


def test_with_no_arguments_the_node_keeps_its_defaults():
    assert parameters() == {}


def test_an_argument_wins_over_the_nodes_section_of_the_file(tmp_path):
    (config := tmp_path / "rig.yaml").write_text(CONFIG)
    assert parameters(config=str(config), namespace="left", scale="2", factor="4") == {
        "scale": 2.0,
        "factor": 4,
        "rate": 0.0,
        "mode": "predict",
        "use_sim_time": True,
    }


@pytest.mark.parametrize("path", ["1.0", "weights: new.safetensors", "run #2/model"])
def test_a_path_stays_text(path):
    assert parameters(model=path) == {"model": path}


def test_a_bad_value_is_refused_before_anything_starts():
    with pytest.raises(SettingsError, match="scale '40' is not valid"):
        parameters(scale="40")
