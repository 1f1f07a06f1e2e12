# Kim's three pretrained variants, for `gramnet benchmark`. Add model.vectors=FILE; the paper used word2vec.
rows:
  CNN-static: [../kim.yaml, model.tuning=frozen]
  CNN-non-static: [../kim.yaml, model.tuning=tuned]
  CNN-multichannel: [../kim.yaml, model.tuning=both]
