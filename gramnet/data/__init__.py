"""Sources to rows, and rows to splits."""
