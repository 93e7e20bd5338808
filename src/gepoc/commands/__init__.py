"""One module for each subcommand of `gepoc`."""
