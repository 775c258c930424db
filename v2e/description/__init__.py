"""Search by description: parse a text query, predict attributes, and rank images. Imports neither torch nor fast-reid.

The public rankers are in `rankers` and `likelihood_ranker`, and their training data type is in `people`.
"""
