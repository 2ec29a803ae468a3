"""Keyframes and events in, frames out, with no ROS."""
