"""The search page and its JSON API, for one gallery, on the loopback address only."""
