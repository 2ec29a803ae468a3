"""Camera frames: their types, encodings and calibration."""
