"""Where a policy's time and memory go: by layer, by connector and by env wrapper."""
