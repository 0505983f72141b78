"""What a policy acts on: an env, logged steps, or random ones."""
