"""Every flag and keyword, declared once."""
