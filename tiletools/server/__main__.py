"""`python -m tiletools.server`."""

import sys

from tiletools.cli import main

sys.exit(main(["server", *sys.argv[1:]]))
