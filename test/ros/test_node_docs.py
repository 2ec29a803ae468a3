"""The node's reference pages and its default config say what the code does."""

import re
from dataclasses import fields
from pathlib import Path
from typing import get_args

import yaml

from evsr_ros.pipeline.settings import RUN_TIME_SETTINGS, Settings, load_settings, value_range
from evsr_ros.pipeline.status import Status
from evsr_ros.ros import dds

ROOT = Path(__file__).parents[2]
NODE_PAGE = (ROOT / "docs" / "node.md").read_text()
HELP_PAGE = (ROOT / "docs" / "troubleshooting.md").read_text()
ROS_TYPES = {bool: "bool", int: "integer", float: "double", str: "string"}


def rows(page, heading):
    """The table rows under a heading that start with code."""
    section = page.split(f"# {heading}\n")[1].split("\n#")[0]
    lines = [line for line in section.splitlines() if line.startswith("| `")]
    return [[cell.strip() for cell in line.replace("`", "").split("|")[1:-1]] for line in lines]


def test_the_parameter_table_is_the_settings():
    table = rows(NODE_PAGE, "Parameters")
    assert [row[0] for row in table] == list(Settings.model_fields)
    for name, kind, default, allowed, at_run_time, _ in table:
        field, span = Settings.model_fields[name], value_range(name)
        assert kind == ROS_TYPES[type(field.default)], name
        assert yaml.safe_load(default) == field.default, name
        choices = ", ".join(get_args(field.annotation))
        assert allowed == (f"{span[0]:g} to {span[1]:g}" if span else choices), name
        assert (at_run_time == "yes") == (name in RUN_TIME_SETTINGS), name


def test_the_default_config_states_every_default():
    settings = load_settings(ROOT / "config" / "default.yaml")
    assert settings.model_dump(exclude_unset=True) == Settings().model_dump()


def test_every_output_and_diagnostic_key_is_listed():
    outputs = re.findall(r'"(~/[\w/]+)"', (ROOT / "evsr_ros/ros/outputs.py").read_text())
    assert {row[0] for row in rows(NODE_PAGE, "Outputs")} == {*outputs, "/diagnostics"}
    keys = {key for row in rows(NODE_PAGE, "Diagnostics") for key in row[0].split(", ")}
    own = re.findall(
        r'"(\w+)": (?:self|status)', (ROOT / "evsr_ros/ros/diagnostics.py").read_text()
    )
    assert keys == {*own, *(field.name for field in fields(Status))} - {"problems"}


def test_the_quoted_messages_are_the_programs():
    source = "".join(path.read_text() for path in (ROOT / "evsr_ros").rglob("*.py"))
    quoted = re.findall(r"^\| `([^`]+)` \|", HELP_PAGE, re.MULTILINE)
    assert len(quoted) > 10
    assert [message for message in quoted if message not in source] == []


def test_the_profile_shown_is_the_nodes_own(monkeypatch):
    monkeypatch.setattr(dds.os, "environ", {})
    assert dds.profile_xml(dds.LARGEST_SEGMENT_BYTES, 9) in HELP_PAGE
