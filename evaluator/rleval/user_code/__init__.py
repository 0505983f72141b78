"""Find and import the user's own code, and decide what of it a checkpoint may name."""
