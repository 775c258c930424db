"""Tables, figures and self-contained HTML pages of results."""
