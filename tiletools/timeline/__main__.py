"""`python -m tiletools.timeline`."""

from tiletools.cli import start

start("timeline")
