# Kim 2014, CNN-rand. For the other variants, add model.vectors=FILE and model.tuning=frozen (static),
# tuned (non-static) or both (multichannel); tables/kim_vectors.yaml runs all three.
# Departures: gramnet's tokenizer; batches of like length; words that train lacks share one vector;
# it stops after 8 epochs without a gain.
data: {source: sst2}
model:
  name: word_cnn
  hidden: []
  dropout: 0.5
  init_std: 0.144  # U(-0.25, 0.25)
  min_count: 1
  token_dropout: 0
  vector_dropout: 0
training:
  optimizer: adadelta
  schedule: constant
  max_norm: 3
  batch_size: 50
  epochs: 25
  patience: 8
  monitor: accuracy
  label_smoothing: 0
  refit: false
