"""Our own network, in the sizes `fast` and `fine`, for both modes."""
