import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from ensdiv.errors import UserError
from ensdiv.records import Combiner, score
from ensdiv.records.combiner import checked

MEMBERS = "a", "b", "c"
values = st.dictionaries(st.sampled_from(MEMBERS), st.floats(0.2, 5))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 999), values, values, st.sampled_from([None, *MEMBERS]), st.floats(0, 1))
def test_scores_equal_the_formula_image_by_image(seed, temperatures, weights, first, threshold):
    random = np.random.default_rng(seed)
    logits, labels = (2 * random.normal(size=(3, 12, 6))).astype("f4"), random.integers(6, size=12)
    combiner = Combiner(temperatures, weights, first, threshold if first else None)

    scores = score(logits, labels, [[0, 1, 2]], [combiner], MEMBERS)

    for image, label in enumerate(labels):
        p = {
            m: softmax(x[image].astype("f8") / temperatures.get(m, 1))
            for m, x in zip(MEMBERS, logits, strict=True)
        }
        mixed = np.average(list(p.values()), 0, [weights.get(m, 1) for m in MEMBERS])
        mixed = p[first] if first and p[first].max() >= threshold else mixed
        assert scores.top[3, image] == mixed.argmax()
        assert scores.rank[3, image] == np.sum(mixed > mixed[label])
        assert scores.log_p[3, image] == pytest.approx(np.log(mixed[label]), abs=1e-5)
    assert np.array_equal(scores.log_p[:3], score(logits, labels, []).log_p)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"temperatures": {"a": 0}}, "temperature of a"),
        ({"weights": {"a": float("nan")}}, "weight of a"),
        ({"first": "a"}, "both first"),
        ({"first": "a", "threshold": 80}, "from 0 to 1"),
        ({"weights": {"c": 2}}, "member in the combiner of a\\+b"),
    ],
)
def test_bad_combiners_are_refused(fields, message):
    with pytest.raises(UserError, match=message):
        checked({"a+b": Combiner(**fields)}, [("a", "b")])


def test_a_combiner_is_found_in_any_order_and_dropped_if_it_changes_nothing():
    uneven, even = Combiner(weights={"a": 2}), Combiner(weights={"a": 2, "c": 2})
    assert checked({"b+a": uneven, "a+c": even}, [("a", "b"), ("c", "a")]) == {"a+b": uneven}
