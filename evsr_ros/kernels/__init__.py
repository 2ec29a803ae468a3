"""Tensor operations that have a torch definition and a compiled version for each device."""
