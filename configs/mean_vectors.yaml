# The mean of a text's word vectors, under a softmax.
data: {source: ag_news}
model: {name: mean_vectors}
