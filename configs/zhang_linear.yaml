# Zhang, Zhao and LeCun 2015, "BoW": logistic regression on the counts of the 50,000 commonest words.
# tables/zhang.yaml has the n-gram and TF-IDF rows.
# Departures: gramnet's tokenizer and solver, with an L2 penalty, which the paper does not state; on a large set,
# the commonest n-grams are counted in a sample; the largest value of each text scales its TF-IDF.
data: {source: ag_news}
model: {name: linear, method: logistic, c: 0.3, ngrams: 1, max_features: 50000, tf: count, idf: "off", norm: none}
