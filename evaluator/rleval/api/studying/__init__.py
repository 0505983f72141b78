"""`rleval study`: `command` runs it, and the other modules are its parts."""
