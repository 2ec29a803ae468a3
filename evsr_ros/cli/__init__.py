"""The `evsr` command."""
