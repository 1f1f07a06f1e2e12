# The rows of Zhang's table that a CPU can run, with the paper's optimiser cut to a few epochs.
rows:
  BoW: [../zhang_linear.yaml]
  BoW TFIDF: [../zhang_linear.yaml, model.idf=plain, model.norm=max]
  ngrams: [../zhang_linear.yaml, model.ngrams=5, model.max_features=500000]
  ngrams TFIDF: [../zhang_linear.yaml, model.ngrams=5, model.max_features=500000, model.idf=plain, model.norm=max]
  LSTM: [../zhang_lstm.yaml, training.epochs=1]
  Sm. Conv.: [../zhang_char_cnn.yaml, training.epochs=2]
  Sm. Conv. Th.: [../zhang_char_cnn.yaml, training.epochs=2, training.thesaurus=/usr/share/mythes/th_en_US_v2.dat]
