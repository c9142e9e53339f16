"""`python -m tiletools`."""

from tiletools.cli import start

start()
