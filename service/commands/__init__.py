"""One module for each command, with a `run(arguments)` that is imported only when called."""
