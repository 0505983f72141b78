"""From a run's settings to a loop that is ready to time: load, record, compile, check."""
