"""The papers' results, to show beside ours."""

from gramnet.config import Config
from gramnet.data.hub import BENCHMARKS

# Test error in percent. Zhang, Zhao and LeCun 2015, table 4; the last row is from Joulin et al. 2016.
_ZHANG_SETS = (
    "ag_news", "sogou_news", "dbpedia", "yelp_polarity", "yelp_full", "yahoo_answers", "amazon_full", "amazon_polarity",
)  # fmt: skip
_ZHANG = {
    "BoW": (11.19, 7.15, 3.39, 7.76, 42.01, 31.11, 45.36, 9.60),
    "BoW TFIDF": (10.36, 6.55, 2.63, 6.34, 40.14, 28.96, 44.74, 9.00),
    "ngrams": (7.96, 2.92, 1.37, 4.36, 43.74, 31.53, 45.73, 7.98),
    "ngrams TFIDF": (7.64, 2.81, 1.31, 4.56, 45.20, 31.49, 47.56, 8.46),
    "LSTM": (13.94, 4.82, 1.45, 5.26, 41.83, 29.16, 40.57, 6.10),
    "Lg. Full Conv.": (9.85, 8.80, 1.66, 5.25, 38.40, 29.90, 40.89, 5.78),
    "Sm. Full Conv.": (11.59, 8.95, 1.89, 5.67, 38.82, 30.01, 40.88, 5.78),
    "Lg. Full Conv. Th.": (9.51, None, 1.55, 4.88, 38.04, 29.58, 40.54, 5.51),
    "Sm. Full Conv. Th.": (10.89, None, 1.69, 5.42, 37.95, 29.90, 40.53, 5.66),
    "Lg. Conv.": (12.82, 4.88, 1.73, 5.89, 39.62, 29.55, 41.31, 5.51),
    "Sm. Conv.": (15.65, 8.65, 1.98, 6.53, 40.84, 29.84, 40.53, 5.50),
    "Lg. Conv. Th.": (13.39, None, 1.60, 5.82, 39.30, 28.80, 40.45, 4.93),
    "Sm. Conv. Th.": (14.80, None, 1.85, 6.49, 40.16, 29.84, 40.43, 5.67),
    "fastText": (7.5, 3.2, 1.4, 4.3, 36.1, 27.7, 39.8, 5.4),
}
# Accuracy in percent. Kim 2014, table 2.
_KIM_SETS = ("mr", "sst1", "sst2", "subj", "trec", "cr", "mpqa")
_KIM = {
    "CNN-rand": (76.1, 45.0, 82.7, 89.6, 91.2, 79.8, 83.4),
    "CNN-static": (81.0, 45.5, 86.8, 93.0, 92.8, 84.7, 89.6),
    "CNN-non-static": (81.5, 48.0, 87.2, 93.4, 93.6, 84.3, 89.5),
    "CNN-multichannel": (81.1, 47.4, 88.1, 93.2, 92.2, 85.0, 89.4),
}
# Wang and Manning 2012; Li et al. 2016, who also trained on the unlabelled reviews.
_IMDB = {"NBSVM": 91.22, "DV-ngram": 92.14}

# Each paper's row, as an error between 0 and 1, by data set.
ERRORS: dict[str, dict[str, float]] = {
    **{
        name: {row: round(e / 100, 4) for row, errors in _ZHANG.items() if (e := errors[i])}
        for i, name in enumerate(_ZHANG_SETS)
    },
    **{name: {row: round(1 - scores[i] / 100, 4) for row, scores in _KIM.items()} for i, name in enumerate(_KIM_SETS)},
    "imdb": {row: round(1 - score / 100, 4) for row, score in _IMDB.items()},
}
# The training and test rows behind those figures. No test rows means ten-fold cross-validation.
SIZES = {name: (BENCHMARKS[name].train_rows, BENCHMARKS[name].test_rows) for name in (*_ZHANG_SETS, "imdb")}
SIZES |= {"sst2": (76_961, 1_821), "trec": (5_452, 500)}
SIZES |= {"mr": (10_662, 0), "subj": (10_000, 0), "cr": (3_775, 0), "mpqa": (10_606, 0)}


def published_errors(benchmark: str | None, test_rows: int) -> dict[str, float]:
    """The papers' errors, if these are the whole of a benchmark's official test rows."""
    return (
        ERRORS[benchmark] if benchmark in BENCHMARKS and benchmark in SIZES and SIZES[benchmark][1] == test_rows else {}
    )


def family_of(name: str) -> str | None:
    """The published data set that a local name stands for: `ag_news_half` is some of `ag_news`."""
    return next(
        (family for family in sorted(ERRORS, key=len, reverse=True) if f"{name}_".startswith(f"{family}_")), None
    )


def paper_row(config: Config) -> str | None:
    """The published model that is built most like this one."""
    return config.model.paper_row(bool(config.training.thesaurus))
