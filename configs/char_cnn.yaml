# The character CNN with 1,000 filters: the MLP sees 1000 x 34. It wants a GPU.
data: {source: ag_news}
model: {name: char_cnn}
