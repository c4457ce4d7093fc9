"""`python -m fastbpe`: the command line."""

import sys

from fastbpe._cli import main

if __name__ == "__main__":
    sys.exit(main())
