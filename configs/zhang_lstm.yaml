# Zhang, Zhao and LeCun 2015, "LSTM". The paper starts from word2vec: add model.vectors=FILE.
# Departures: random vectors unless given; an epoch is one pass over train, not 5,000 batches drawn evenly by class;
# the rate is 0.1, as the paper gives none for this model; texts are cut at 1,000 tokens.
data: {source: ag_news}
model: {name: lstm, init_std: 0.144, dropout: 0, token_dropout: 0, vector_dropout: 0}
training:
  optimizer: sgd
  learning_rate: 0.1
  schedule: halving
  clip_norm: 5
  batch_size: 128
  epochs: 30
  patience: 30
  label_smoothing: 0
