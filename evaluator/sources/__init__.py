"""What can be timed: an RLlib checkpoint, or a bundle."""
