"""Statistics, tables and figures, read from sweep folders alone."""
