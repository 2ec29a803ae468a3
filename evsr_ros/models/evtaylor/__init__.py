"""EvTaylor-Net: continuous space-time super-resolution from a Taylor expansion of motion."""
