"""A policy in the caller's own process, for a program that acts with it."""
