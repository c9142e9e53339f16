"""`python -m tiletools.autodd`."""

from tiletools.cli import start

start("autodd")
