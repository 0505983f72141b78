"""What users ask rleval to make sure of. All kinds of check follow the rule in `rule`."""
