# Word vectors, 512 units, and the mean of the outputs.
data: {source: ag_news}
model: {name: lstm}
