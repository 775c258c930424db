"""The entry point of `python -m v2e`."""

import sys

from v2e.cli import main

if __name__ == "__main__":
    sys.exit(main())
