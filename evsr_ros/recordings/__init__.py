"""Readers and writers of bags, videos and event-camera files."""
