#!/usr/bin/env python
"""Train or evaluate a model: `v2e train` under the name that fast-reid users know."""

import sys

from v2e.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
