"""`python -m tiletools.bisect`."""

import sys

from tiletools.cli import main

sys.exit(main(["bisect", *sys.argv[1:]]))
