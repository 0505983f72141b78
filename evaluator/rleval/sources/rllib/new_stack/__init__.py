"""RLlib's new API stack: RLModules between pipelines of connectors."""
