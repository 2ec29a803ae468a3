"""The event simulator, training scenes and the training loop."""
