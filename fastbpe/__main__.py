"""`python -m fastbpe`: the command line."""

import sys

from fastbpe._cli import program

if __name__ == "__main__":
    sys.exit(program())
