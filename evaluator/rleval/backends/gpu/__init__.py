"""What the backends share on a GPU."""
