"""High-rate, high-resolution frames from a frame camera and an event camera."""

__version__ = "0.1.0"
