"""Times v2e against upstream fast-reid on synthetic inputs: `python -m tools.benchmarks --list`."""
