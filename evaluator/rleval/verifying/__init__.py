"""Set a file that was exported anyhow against its checkpoint, and find out why they differ."""
