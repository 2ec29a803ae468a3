"""How the two sensors relate: clocks, geometry and their calibration."""
