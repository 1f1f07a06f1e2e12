# The default blend's members, and then a transformer for the texts that they are unsure of.
data: {source: ag_news}
model: {name: hybrid}
