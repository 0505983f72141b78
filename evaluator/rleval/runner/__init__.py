"""Where the loops run: supervised child processes, or Ray actors."""
