"""All that knows RLlib: rebuilds the policy, and runs RLlib's own action path and samplers."""
