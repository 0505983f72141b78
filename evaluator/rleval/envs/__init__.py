"""A name in, an env out."""
