"""RLlib's old API stack: Policy objects with their models, preprocessors and filters."""
