# The character CNN with 256 filters, for a CPU.
data: {source: ag_news}
model: {name: char_cnn, filters: 256, hidden: [1024, 1024]}
training: {batch_size: 64}
