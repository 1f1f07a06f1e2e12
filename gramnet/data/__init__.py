"""Files and hub sets to labelled rows and splits; texts to tokens, n-grams and batches."""
