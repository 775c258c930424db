"""The attribute classifier, its fitting, and the vocabulary of attribute terms that it accepts."""
