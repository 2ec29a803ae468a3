"""Event streams: wire formats, decoding, buffering and their tensor forms."""
