"""`python -m tiletools.layout`."""

from tiletools.cli import start

start("layout")
