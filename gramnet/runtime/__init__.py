"""What knows nothing of text: compiling, threads, ragged arrays, and reading and writing files."""
