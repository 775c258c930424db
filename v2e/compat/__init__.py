"""Adapts fast-reid to current Python and torch. No other package patches fast-reid.

`import v2e` imports this package, so its modules import torch and fast-reid only inside functions.
"""
