"""The lean policy: RLlib's actions from only the work that this one policy needs. No Ray."""
