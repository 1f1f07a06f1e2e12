"""The readers and writers of tables, with one library behind each."""
