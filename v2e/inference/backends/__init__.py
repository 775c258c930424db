"""The implementations of `Model`, and the text encoder. Each is imported only when it is used."""
