"""The rules that turn a result into findings."""
