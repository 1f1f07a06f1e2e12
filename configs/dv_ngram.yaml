# Document vectors that predict their n-grams (Li et al. 2016).
# Departures: 128 dimensions; no unlabelled or test texts; n-grams that tell the classes apart are sampled more often.
data: {source: imdb}
model: {name: dv_ngram}
