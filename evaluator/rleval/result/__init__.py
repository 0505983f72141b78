"""The Result, and its JSON form."""
