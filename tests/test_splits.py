import random
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gramnet
from gramnet.config import load_config
from gramnet.runs.plan import prepare
from gramnet.text.batches import scoring_batches, training_batches
from gramnet.training.progress import Progress
from tests.conftest import config_for, make_rows


def split(rows, *settings):
    return prepare(load_config(None, settings, data=rows, model="linear"), Progress()).splits


def texts_by_split(rows, *settings):
    splits = split(rows, *settings)
    return {name: sorted(splits.whole(name).texts) for name in splits.members}


def test_splits_are_stratified_seeded_and_blind_to_the_order_of_the_file():
    rows = [{"text": f"text {i}", "label": "rare" if i < 100 else "common"} for i in range(1000)]
    splits = split(rows)
    assert [splits.whole(name).counts(2).tolist() for name in ("train", "validation", "test")] == [
        [729, 81],
        [81, 9],
        [90, 10],
    ]
    assert (
        texts_by_split(rows)
        == texts_by_split(random.Random(0).sample(rows, 1000))
        != texts_by_split(rows, "training.seed=1")
    )
    assert split(rows, "data.max_rows=200").train.counts(2).min() > 5


@given(
    st.lists(
        st.tuples(st.integers(0, 25), st.sampled_from(["{}", "{}!", " {} .", "({})"]), st.integers(0, 40)), max_size=120
    ),
    st.booleans(),
)
def test_copies_and_groups_never_straddle_a_split(drawn, grouped):
    rows = [
        {"text": form.format(f"text {n}"), "label": "ab"[n % 2], "who": who}
        for n, form, who in [(0, "{}", 0), (1, "{}", 1), *drawn]
    ]
    rows += [{"text": f"more {i}", "label": "ab"[i % 2], "who": 100 + i} for i in range(4)]
    splits = split(rows, "decision.target_precision=0.9", *(["data.group=who"] * grouped))
    homes = {}
    for name, members in splits.members.items():
        for row in members:
            for key in (rows[row]["text"].strip(" .!()"), *[rows[row]["who"]] * grouped):
                assert homes.setdefault(key, name) == name
    assert sorted(np.concatenate(list(splits.members.values()))) == list(range(len(rows)))


def test_a_split_by_time_never_trains_on_the_future():
    rows = [
        {"text": f"{i:03}", "label": "ab"[i % 2], "at": f"{1900 + i}-01-31"}
        for i in random.Random(0).sample(range(100), 100)
    ]
    found = texts_by_split(rows, "data.time=at")
    assert found["train"][-1] < found["validation"][0] and found["validation"][-1] < found["test"][0] == "090"
    with pytest.raises(gramnet.InputError, match="row 0: the time is '01/02/2024'"):
        split([{"text": "a", "label": "b", "at": "01/02/2024"}], "data.time=at")


@pytest.mark.parametrize(
    "shape",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d.%m.%Y",
        "%Y/%m/%d",
        "%m/%d/%y",
        "%d %b %Y",
        "%a, %d %b %Y %H:%M:%S +0100",
    ],
)
def test_dates_as_people_write_them(shape):
    days = {day: datetime(2026, 1, 1, 9, 30) + timedelta(3 * day) for day in random.Random(0).sample(range(100), 100)}
    rows = [{"text": f"day {day:02}", "label": day % 2, "at": at.strftime(shape)} for day, at in days.items()]
    assert texts_by_split(rows, "data.time=at")["test"] == [f"day {day}" for day in range(90, 100)]


def test_an_ambiguous_date_needs_its_format():
    rows = [
        {"text": f"{d:02} {m:02}", "label": d % 2, "at": f"{d:02}/{m:02}/2026"}
        for d in range(1, 11)
        for m in range(1, 11)
    ]
    with pytest.raises(gramnet.InputError, match="row 1: the time is '01/02/2026'.*data.time_format"):
        split(rows, "data.time=at")
    assert {text[3:] for text in texts_by_split(rows, "data.time=at", "data.time_format=%d/%m/%Y")["test"]} == {"10"}
    with pytest.raises(gramnet.InputError, match="'01012026', which may be a date.*data.time_format"):
        split([row | {"at": row["at"].replace("/", "")} for row in rows], "data.time=at")
    with pytest.raises(gramnet.InputError, match="row 1.*another order"):
        split([rows[0] | {"at": "25/10/2026"}, rows[1] | {"at": "10/25/2026"}], "data.time=at")


def test_classes_too_small_to_give_their_share_take_turns():
    splits = split([{"text": f"text {i}", "label": f"c{i // 3}"} for i in range(600)])
    assert [len(splits.members[name]) for name in ("test", "validation")] == [60, 54] and len(splits.labels) == 200


def test_folds_test_every_row_once():
    rows = [{"text": f"text {i}", "label": "ab"[i % 2]} for i in range(103)]
    tested = [
        texts_by_split({"train": rows[:90], "test": rows[90:]}, "data.folds=5", f"data.fold={fold}")["test"]
        for fold in range(5)
    ]
    assert sorted(sum(tested, [])) == sorted(row["text"] for row in rows) and min(map(len, tested)) >= 19


@pytest.mark.parametrize("model", ["word_cnn", "linear", "dv_ngram"])
def test_test_rows_change_nothing_in_the_model(model):
    tests = [make_rows(30, 1), [{"text": "secret secret words", "label": "other"}] * 30]
    config = config_for(model, epochs=1, refit=True, device="cpu")
    first, second = (gramnet.train(config, data={"train": make_rows(90), "test": test}) for test in tests)
    assert (first.run / "model/model.json").read_bytes() == (second.run / "model/model.json").read_bytes()
    result = gramnet.evaluate(second)
    assert (result.examples, result.accuracy, result.unknown_labels) == (30, 0, ["other"])


def test_overlap_in_given_splits_is_reported_with_the_score_without_it():
    train = make_rows(90)
    copies = [row | {"text": row["text"].upper() + "!"} for row in train[:10]]
    fresh = [{"text": "refund invoice card zzz", "label": label} for label in ("apple", "zebra")]
    result = gramnet.evaluate(gramnet.train(data={"train": train, "test": copies + fresh}, model="linear"))
    assert (result.overlap, result.accuracy, result.accuracy_without_overlap) == (10, 11 / 12, 0.5)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([{"text": "a", "label": "x"}] * 5, [], "only one class, 'x'"),
        ([{"text": " ", "label": label} for label in "xyxy"], [], "blank .coverage 0%"),
        (
            [{"text": f"привет мир {i % 2}", "label": i % 2} for i in range(40)],
            ["model=char_cnn"],
            "alphabet covers 10.0%",
        ),
        (make_rows(30), ["training.class_weights={aple: 2}"], "Did you mean 'apple'"),
        ([{"text": "a", "label": "x", "w": "heavy"}], ["data.weight=w"], "row 0: the weight is 'heavy'"),
    ],
)
def test_data_that_cannot_be_learned_from_stops_before_training(rows, settings, message):
    with pytest.raises(gramnet.InputError, match=message):
        gramnet.train(None, settings, data=rows)


def test_balanced_weights_give_each_class_the_same_total():
    train = split(
        [{"text": f"t {i}", "label": "spam" if i < 10 else "ham"} for i in range(1000)],
        "training.class_weights=balanced",
    ).train
    np.testing.assert_allclose(np.bincount(train.targets, train.weights), len(train) / 2, rtol=1e-5)


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=300), st.integers(1, 128))
def test_every_row_is_in_one_batch(lengths, size):
    lengths = np.array(lengths)
    plan = training_batches(lengths, size, seed=0, epoch=0)
    assert len(plan) == -(-len(lengths) // size)
    for batches in (plan, list(scoring_batches(lengths, 4096))):
        assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
        assert all(lengths[batch[0]] == lengths[batch].max() for batch in batches)
