"""`python -m tiletools.bisect`."""

from tiletools.cli import start

start("bisect")
