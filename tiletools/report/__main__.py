"""`python -m tiletools.report`."""

from tiletools.cli import start

start("report")
