"""From a Hub id, files or rows in memory to documents."""
