"""`python -m tiletools.compile_only`."""

from tiletools.cli import start

start("compile-only")
