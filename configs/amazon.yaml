# The default blend on Amazon, with two classes. For five stars, pass --data amazon_full.
data: {source: amazon_polarity}
