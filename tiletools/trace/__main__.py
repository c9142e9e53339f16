"""`python -m tiletools.trace`."""

from tiletools.cli import start

start("trace")
