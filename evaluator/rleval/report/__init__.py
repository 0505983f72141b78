"""Tables, plots and HTML. They read only a Result."""
