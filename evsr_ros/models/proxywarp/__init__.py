"""The network of "Revisiting Event-based Video Frame Interpolation" (Chen et al.)."""
