"""`python -m onepass script.py` runs a script, fused."""

import sys

from onepass import scripts

if __name__ == "__main__":
    scripts.main(sys.argv[1:])
