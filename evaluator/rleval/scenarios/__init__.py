"""The ways to time a policy, one module each. options/scenario_table.py lists them."""
