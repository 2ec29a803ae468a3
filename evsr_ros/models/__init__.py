"""The models, behind one two-step interface, and their shipped weights."""
