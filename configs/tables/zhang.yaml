# Every row of Zhang, Zhao and LeCun's table, for `gramnet benchmark`: a config, then its overrides.
# The thesaurus is Debian's mythes-en-us.
rows:
  BoW: [../zhang_linear.yaml]
  BoW TFIDF: [../zhang_linear.yaml, model.idf=plain, model.norm=max]
  ngrams: [../zhang_linear.yaml, model.ngrams=5, model.max_features=500000]
  ngrams TFIDF: [../zhang_linear.yaml, model.ngrams=5, model.max_features=500000, model.idf=plain, model.norm=max]
  LSTM: [../zhang_lstm.yaml]
  Lg. Full Conv.:
    [../zhang_char_cnn.yaml, model.filters=1024, "model.hidden=[2048,2048]", model.init_std=0.02,
     model.lowercase=false]
  Sm. Full Conv.: [../zhang_char_cnn.yaml, model.lowercase=false]
  Lg. Full Conv. Th.:
    [../zhang_char_cnn.yaml, model.filters=1024, "model.hidden=[2048,2048]", model.init_std=0.02,
     model.lowercase=false, training.thesaurus=/usr/share/mythes/th_en_US_v2.dat]
  Sm. Full Conv. Th.:
    [../zhang_char_cnn.yaml, model.lowercase=false,
     training.thesaurus=/usr/share/mythes/th_en_US_v2.dat]
  Lg. Conv.: [../zhang_char_cnn.yaml, model.filters=1024, "model.hidden=[2048,2048]", model.init_std=0.02]
  Sm. Conv.: [../zhang_char_cnn.yaml]
  Lg. Conv. Th.:
    [../zhang_char_cnn.yaml, model.filters=1024, "model.hidden=[2048,2048]", model.init_std=0.02,
     training.thesaurus=/usr/share/mythes/th_en_US_v2.dat]
  Sm. Conv. Th.: [../zhang_char_cnn.yaml, training.thesaurus=/usr/share/mythes/th_en_US_v2.dat]
