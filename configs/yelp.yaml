# The default blend on Yelp, with five stars. For two classes, pass --data yelp_polarity.
data: {source: yelp_full}
