"""`python -m tiletools.analyze`."""

from tiletools.cli import start

start("analyze")
