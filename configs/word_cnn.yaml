# Kim's word CNN with gramnet's defaults. Pass --data to train it on something else.
data: {source: ag_news}
model: {name: word_cnn}
