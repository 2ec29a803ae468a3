"""The suites of `evsr bench`."""
