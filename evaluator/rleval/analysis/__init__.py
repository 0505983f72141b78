"""Statistics, comparisons and findings: pure functions of what was measured."""
