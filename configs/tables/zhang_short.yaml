# The rows of Zhang's table that take minutes on a GPU: fewer epochs of the paper's optimiser, and gramnet's own.
rows:
  BoW: [../zhang_linear.yaml]
  BoW TFIDF: [../zhang_linear.yaml, model.idf=plain, model.norm=max]
  ngrams: [../zhang_linear.yaml, model.ngrams=5, model.max_features=500000]
  ngrams TFIDF: [../zhang_linear.yaml, model.ngrams=5, model.max_features=500000, model.idf=plain, model.norm=max]
  LSTM: [../zhang_lstm.yaml, training.epochs=15]
  Sm. Conv.: [../zhang_char_cnn.yaml, training.epochs=48, training.cuda_graphs=true]
  Sm. Conv., AdamW: [../char_cnn_small.yaml, training.epochs=12, training.cuda_graphs=true]
  Sm. Conv. Th., AdamW:
    [../char_cnn_small.yaml, training.epochs=12, training.cuda_graphs=true,
     training.thesaurus=/usr/share/mythes/th_en_US_v2.dat]
