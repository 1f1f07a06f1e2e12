# The default blend on DBpedia.
data: {source: dbpedia}
