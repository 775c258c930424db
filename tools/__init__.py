import v2e  # noqa: F401  (makes fastreid importable for the scripts in this package)
