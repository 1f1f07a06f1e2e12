# NBSVM over word 1-2-grams.
data: {source: ag_news}
model: {name: linear}
