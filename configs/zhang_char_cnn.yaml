# Zhang, Zhao and LeCun 2015, "Sm. Conv.". tables/zhang.yaml has the large, Full and thesaurus rows.
# Departures: an epoch is one pass over train, not 5,000 batches drawn evenly by class; a long text keeps its first
# 1,014 characters, so that its title survives; a tenth of train, up to 10,000 rows, chooses the epoch.
data: {source: ag_news}
model: {name: char_cnn, filters: 256, hidden: [1024, 1024], init_std: 0.05, reverse: true, dropout: 0.5, token_dropout: 0}
training:
  optimizer: sgd
  schedule: halving
  halve_every: 15  # about the paper's 15,000 batches, on AG News
  batch_size: 128
  length_buckets: false  # with batches of like length, SGD fell back to chance
  epochs: 150
  patience: 150
  label_smoothing: 0
