# The default blend on AG News.
data: {source: ag_news}
