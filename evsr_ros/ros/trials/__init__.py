"""The node on trial: a generated camera, the node and a subscriber, each in its own process."""
