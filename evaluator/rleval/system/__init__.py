"""The machine, its operating system, and the libraries that are installed on it."""
