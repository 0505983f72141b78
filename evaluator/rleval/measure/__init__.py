"""The ledger and the timing loops. Everything here counts in integer nanoseconds."""
