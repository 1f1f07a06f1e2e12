"""The vectorizer and the linear solver, with scikit-learn as their oracle."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import LinearSVC

import gramnet
from gramnet import NgramVectorizer
from gramnet.text.texts import Texts
from gramnet.training.linear import descent
from gramnet.training.linear import fit as linear
from tests.conftest import TOPICS, make_rows, python

COUNTS = {"tf": "count", "idf": "off", "norm": "none"}
corpora = st.lists(
    st.lists(st.sampled_from(["aa", "bb", "cc", "dd", "ee", "the"]), min_size=3, max_size=25).map(" ".join),
    min_size=2,
    max_size=12,
)


def counted(text, order):
    vectorizer = NgramVectorizer(ngrams=(order, order), **COUNTS)
    row = vectorizer.fit_transform([text]).toarray()[0]
    return dict(zip(vectorizer.get_feature_names_out(), row, strict=True))


def test_worked_example_of_ngram_counts():
    found = [counted("the cat that sat on the sofa also sat on the mat", order) for order in (1, 2, 3, 4)]
    assert [len(each) for each in found] == [8, 9, 9, 9]
    repeated = [{name: count for name, count in each.items() if count > 1} for each in found]
    assert repeated == [{"the": 3, "sat": 2, "on": 2}, {"sat on": 2, "on the": 2}, {"sat on the": 2}, {}]


def test_worked_example_of_tokens_and_types():
    found = counted("they picnicked by the pool then lay back on the grass and looked at the stars", 1)
    assert (sum(found.values()), len(found)) == (16, 14)


def test_worked_example_of_tf_idf():
    vectorizer = clone(NgramVectorizer(ngrams=2, min_df=2, max_df=0.5))
    matrix = vectorizer.fit_transform(["good movie", "not a good movie", "did not like", "i like it", "good one"])
    assert vectorizer.get_feature_names_out().tolist() == ["good movie", "like", "movie", "not"]
    np.testing.assert_allclose(matrix.toarray()[0], [0.707, 0, 0.707, 0], atol=1e-3)


@given(
    corpora,
    corpora,
    st.integers(1, 3),
    st.sampled_from(["binary", "count", "log"]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_the_matrix_equals_scikit_learns(texts, new, order, tf, idf, normalize, stop):
    stop_words = ["the"] if stop and any(set(text.split()) != {"the"} for text in texts) else None
    ours = NgramVectorizer(
        ngrams=order, tf=tf, idf="smooth" if idf else "off", norm="l2" if normalize else "none", stop_words=stop_words
    )
    theirs = TfidfVectorizer(
        ngram_range=(1, order),
        binary=tf == "binary",
        sublinear_tf=tf == "log",
        use_idf=idf,
        norm="l2" if normalize else None,
        stop_words=stop_words,
    )
    np.testing.assert_allclose(ours.fit_transform(texts).toarray(), theirs.fit_transform(texts).toarray(), rtol=1e-5)
    np.testing.assert_allclose(ours.transform(new).toarray(), theirs.transform(new).toarray(), rtol=1e-5)
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()


@given(corpora)
def test_character_ngrams_equal_scikit_learns_on_padded_texts(texts):
    ours, theirs = (
        NgramVectorizer(ngrams=0, char_ngrams=(2, 4), **COUNTS),
        CountVectorizer(analyzer="char", ngram_range=(2, 4)),
    )
    sums = [v.fit_transform(each).sum(0).A1 for v, each in ((ours, texts), (theirs, [f" {text} " for text in texts]))]
    expected = {f"[{name}]": count for name, count in zip(theirs.get_feature_names_out(), sums[1], strict=True)}
    assert dict(zip(ours.get_feature_names_out(), sums[0], strict=True)) == expected


def test_shares_plain_idf_and_pruning_by_count():
    texts = ["aa aa bb cc", "aa cc", "aa dd dd"]
    matrix = NgramVectorizer(ngrams=1, tf="share", idf="plain", norm="none").fit_transform(texts).toarray()
    np.testing.assert_allclose(matrix[0], [0, np.log(3) / 4, np.log(1.5) / 4, 0], atol=1e-6)
    assert NgramVectorizer(ngrams=1, min_count=2).fit(texts).get_feature_names_out().tolist() == ["aa", "cc", "dd"]
    assert NgramVectorizer(ngrams=1, max_features=1).fit(texts).get_feature_names_out().tolist() == ["aa"]


def test_hashing_keeps_the_weights_and_moves_only_the_columns():
    texts = [row["text"] for row in make_rows(20)]
    hashed, plain = (NgramVectorizer(hash_bits=bits).fit_transform(texts) for bits in (22, None))
    assert hashed.shape == (20, 2**22)
    np.testing.assert_allclose((hashed @ hashed.T).toarray(), (plain @ plain.T).toarray(), atol=1e-5)


@pytest.mark.parametrize("setting", ["min_df=1000", "max_df=0.0001", "min_count=100000"])
def test_pruning_everything_names_the_setting(setting, cli, data):
    assert (
        f"{setting} leaves no features"
        in cli("train", "--data", data, "--model", "linear", f"model.{setting}", "--out", "run", status=2).err
    )
    cli("train", "--data", data, "--model", "linear", "--out", "run")  # the failed run is not in the way


def noisy_rows(classes, count=200):
    topics = {f"c{i:02}": [f"w{i}", f"w{i + 1}", f"x{i % 3}"] for i in range(classes)}
    return [row | {"text": f"{row['text']} n{i}"} for i, row in enumerate(make_rows(count, topics=topics))]


@pytest.mark.parametrize("classes", [2, 4, 14])
@pytest.mark.parametrize("method", ["svm", "logistic", "naive_bayes"])
def test_the_solver_reaches_scikit_learns_optimum(method, classes):
    rows = noisy_rows(classes)
    texts, labels = [row["text"] for row in rows], [row["label"] for row in rows]
    settings = {"name": "linear", "method": method, "c": 2, "tf": "count", "tolerance": 1e-5, "max_passes": 2000}
    ours = gramnet.train({"model": settings, "data": {"test_share": 0, "validation_share": 0}}, data=rows).scores(
        Texts.of(texts)
    )
    matrix = NgramVectorizer().fit_transform(texts).toarray().astype(float)
    if method == "naive_bayes":
        expected = MultinomialNB().fit(matrix, labels).predict_joint_log_proba(matrix)
        expected = expected[:, 1] - expected[:, 0] if classes == 2 else expected
    else:  # the bias is one more feature, as in liblinear
        oracle = {"svm": LinearSVC, "logistic": LogisticRegression}[method](
            C=2, fit_intercept=False, tol=1e-8, max_iter=10_000
        )
        matrix = np.c_[matrix, np.ones(len(rows))]
        expected = oracle.fit(matrix, labels).decision_function(matrix)
    np.testing.assert_allclose(ours[:, 1] - ours[:, 0] if classes == 2 else ours, expected, atol=5e-3)


def test_nbsvm_is_an_svm_on_features_scaled_by_their_log_count_ratios():
    rows = noisy_rows(2)
    texts, positive = [row["text"] for row in rows], np.array([row["label"] == "c01" for row in rows])
    features = {"tf": "binary", "idf": "off", "norm": "none"}
    settings = {"name": "linear", "ratio_power": 1, "tolerance": 1e-5, "max_passes": 5000} | features
    ours = gramnet.train({"model": settings, "data": {"test_share": 0, "validation_share": 0}}, data=rows).scores(
        Texts.of(texts)
    )
    matrix = NgramVectorizer(**features).fit_transform(texts).toarray()
    p, q = (matrix[side].sum(0) * matrix.sum() / matrix[side].sum() / 2 + 1 for side in (positive, ~positive))
    scaled = np.c_[matrix * np.log(p / q), np.ones(len(rows))]
    expected = LinearSVC(fit_intercept=False, tol=1e-8, max_iter=10_000).fit(scaled, positive).decision_function(scaled)
    np.testing.assert_allclose(ours[:, 1] - ours[:, 0], expected, atol=5e-3)


@pytest.mark.parametrize("bits", [None, 16])
def test_streaming_a_file_sorted_by_label_matches_the_fit_in_memory(bits, monkeypatch):
    rows = sorted(noisy_rows(4, 1200), key=lambda row: row["label"])
    config, texts = (
        {"model": {"name": "linear", "hash_bits": bits, "min_df": 2}},
        [row["text"] for row in noisy_rows(4, 300)],
    )
    whole = gramnet.train(config, data=rows)
    monkeypatch.setattr(linear, "IN_MEMORY_NGRAMS", 0)
    monkeypatch.setattr(linear, "IN_MEMORY_HASHED_NGRAMS", 0)
    monkeypatch.setattr(descent, "BLOCK_NGRAMS", 2000)
    assert np.abs(gramnet.train(config, data=rows).predict_proba(texts) - whole.predict_proba(texts)).mean() < 0.02


def test_each_user_gets_their_own_weights_and_a_new_user_the_global_ones():
    rows = [
        {"text": f"{word} note {i}", "user": user, "label": "spam" if word == "offer" and user != "ann" else "ham"}
        for i in range(40)
        for user in ("ann", "bob", "cy", "di")
        for word in ("offer", "meeting")
    ]
    classifier = gramnet.train({"model": {"name": "linear", "hash_bits": 20}, "data": {"user": "user"}}, data=rows)
    assert classifier.predict(["offer note"] * 3, users=["ann", "bob", "new"]) == ["ham", "spam", "spam"]
    np.testing.assert_allclose(
        classifier.predict_proba(["offer note"], users=["new"]), classifier.predict_proba(["offer note"])
    )


@pytest.mark.parametrize("setting", ["model.hash_bits=20", "model.method=naive_bayes", "model.stem=english"])
def test_explain_lists_each_class_heaviest_ngrams(setting, cli, data):
    cli("train", "--data", data, "--model", "linear", "--out", "run", setting)
    for label, ngrams in json.loads(cli("explain", "run", "--json").out)["ngrams"].items():
        assert {name[:4] for name, _ in ngrams[:3]} <= {word[:4] for word in TOPICS[label]}


def test_inspect_counts_ngrams_and_faults(cli, tmp_path):
    lines = ["the cat sat,a", "The cat sat!,b", "the cat ran,a", "a dog,b", "no label,"]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *lines]))
    found = json.loads(cli("inspect", "rows.csv", "--ngrams", 2, "--json", "model=word_cnn", "model.max_tokens=3").out)
    assert (found["examples"], found["unlabelled"], found["labels"]) == (5, 1, {"a": 2, "b": 2})
    assert (found["tokens"], found["types"], found["duplicates"], found["conflicts"], found["truncation_rate"]) == (
        12,
        7,
        1,
        1,
        0.25,
    )
    assert Counter(found["ngrams"]).most_common(2) == [("the cat", 3), ("cat sat", 2)]
    assert found["ngrams_by_label"]["a"]["the cat"] == 2
    assert "the cat (2)" in cli("inspect", "rows.csv", "--ngrams", 2).out


def test_a_linear_model_never_imports_torch(data):
    code = """
import sys
from gramnet.cli import main
assert main(["train", "--data", sys.argv[1], "--model", "linear", "--out", "run"]) == 0
assert main(["evaluate", "run"]) == main(["predict", "run", "--text", "a"]) == 0
print("torch" in sys.modules, "datasets" in sys.modules)
"""
    assert python(code, data).endswith("False False\n")
