"""Settings from values and from files."""

import pytest

from evsr_ros.errors import SettingsError
from evsr_ros.pipeline.settings import load_settings, make_settings, node_parameters

PLAIN = "mode: predict\nscale: 3\nmax_delay_s: 5e-2\n"
TWO_NODES = """
left:
  evsr:
    ros__parameters: {scale: 3, use_sim_time: true}
/right/evsr:
  ros__parameters: {scale: 4}
/**:
  ros__parameters: {scale: 1, factor: 2}
"""


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "settings.yaml").write_bytes(
            text.encode() if isinstance(text, str) else text
        )
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace("\n", " \r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        "# Réglages\n---\n" + PLAIN.replace("3", "'3.0'") + "rate:\n",
        "/**:\n  ros__parameters:\n    mode: predict\n    scale: 3\n    max_delay_s: 0.05\n",
        "evsr: {ros__parameters: {mode: predict, scale: 3, max_delay_s: .05, use_sim_time: true}}\n"
        "planner: {ros__parameters: {speed: 2}}",
    ],
)
def test_a_file_however_it_is_saved(file, text):
    assert load_settings(file(text)) == make_settings(mode="predict", scale=3, max_delay_s=0.05)


def test_each_node_takes_its_own_section_over_the_wildcard(file):
    path = file(TWO_NODES)
    assert load_settings(path, "/left/evsr") == make_settings(scale=3, factor=2)
    assert load_settings(path, "/right/evsr") == make_settings(scale=4, factor=2)
    assert load_settings(path, "/evsr") == make_settings(scale=1, factor=2)
    assert node_parameters(path, "/left/evsr") == {"use_sim_time": True}


def test_a_calibration_beside_the_file_is_found(file, tmp_path):
    (tmp_path / "rig.yaml").touch()
    assert load_settings(file("calibration: rig.yaml")).calibration == str(tmp_path / "rig.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("scael: 2", "did you mean scale"),
        ("scale: 2,5", "scale '2,5' is not valid"),
        ("scale: .nan", "scale nan"),
        ("factor: 2.5", "factor 2.5"),
        ("factor: yes", "true or false"),
        ("device: gpu", "auto, cpu, cuda"),
        ("scale: [", "settings.yaml"),
        ("- scale", "expected a mapping"),
        (TWO_NODES, "one node evsr"),
        pytest.param("#" * 2**21, "over the limit", id="huge"),
    ],
)
def test_a_bad_file_gets_one_line(file, text, cause):
    with pytest.raises(SettingsError, match=cause) as refusal:
        load_settings(file(text))
    assert "\n" not in str(refusal.value)
