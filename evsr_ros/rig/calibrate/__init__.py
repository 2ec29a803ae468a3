"""`evsr calibrate`: sample pairs of frames, guess by features, fit every pixel, draw a check."""
