"""One module for each format that a report's blocks can be written in."""
