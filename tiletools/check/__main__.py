"""`python -m tiletools.check`."""

from tiletools.cli import start

start("check")
