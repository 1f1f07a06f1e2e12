# A pretrained encoder, tuned. It needs the transformers extra.
data: {source: ag_news}
model: {name: transformer}
