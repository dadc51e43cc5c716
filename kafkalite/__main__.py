"""`python -m kafkalite` is the kafkalite command."""

from kafkalite.cli import main

main()
