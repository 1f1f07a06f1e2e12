# The rows of Zhang's table that a CPU can run. The CNNs have gramnet's optimiser, which needs far fewer batches.
rows:
  BoW: [../zhang_linear.yaml]
  BoW TFIDF: [../zhang_linear.yaml, model.idf=plain, model.norm=max]
  ngrams: [../zhang_linear.yaml, model.ngrams=5, model.max_features=500000]
  ngrams TFIDF: [../zhang_linear.yaml, model.ngrams=5, model.max_features=500000, model.idf=plain, model.norm=max]
  Sm. Conv., AdamW: [../char_cnn_small.yaml]
  Sm. Conv. Th., AdamW: [../char_cnn_small.yaml, training.thesaurus=/usr/share/mythes/th_en_US_v2.dat]
