"""The names and format version of an evaluation's files. A separate module, so that readers do not import torch."""

FORMAT_VERSION = 1
RESULTS_FILE = "results.json"
QUERIES_FILE = "queries.csv"
REPORT_FILE = "report.html"
