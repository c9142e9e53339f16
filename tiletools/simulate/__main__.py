"""`python -m tiletools.simulate`."""

from tiletools.cli import start

start("simulate")
