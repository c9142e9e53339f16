"""`python -m tiletools.server`."""

from tiletools.cli import start

start("server")
