# The widely taught form that pools by 2 after every layer. 2,314 characters give 1000 x 34; 1,014 give 1000 x 13.
data: {source: ag_news}
model: {name: char_cnn, pooling: [2, 2, 2, 2, 2, 2], length: 2314}
