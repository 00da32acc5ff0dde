"""One function for each command. `_unweave_launcher` lists them."""
