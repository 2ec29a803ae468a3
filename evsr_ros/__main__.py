"""`python -m evsr_ros` is the `evsr` command."""

from evsr_ros.cli.main import main

main()
