"""The observer study: which attributes people report reliably."""
