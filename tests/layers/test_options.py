import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caffe_siamese.data.feed_options import FeedOptions
from caffe_siamese.errors import InputError
from caffe_siamese.layers.contrastive_options import ContrastiveOptions
from caffe_siamese.options import choice, integer, parse_param_str, several
from caffe_siamese_tools.nets.parts import python_param


@pytest.mark.parametrize(
    "text",
    [
        '{"margin": 1e-4, "linear": true}',
        '{"margin":0.0001,"linear":true}',
        "{'margin': 1e-4, 'linear': True}",
        "margin: 1.0e-4\nlinear: true",
    ],
)
def test_what_caffe_users_type(text):
    assert parse_param_str(ContrastiveOptions, text) == ContrastiveOptions(margin=1e-4, linear=True)


@pytest.mark.parametrize("text", ["", " ", "{}"])
def test_no_options(text):
    assert parse_param_str(ContrastiveOptions, text) == ContrastiveOptions()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "margn: 1",
            "unknown option 'margn' (did you mean 'margin'?); its options: watch_only, margin, positive_margin",
        ),
        *[(f"margin: {bad}", "wanted a number from 0") for bad in ("-1", "wide", "true", ".nan", "1e39", "[1]", "")],
        ("linear: 1", "option 'linear' is 1, wanted true or false"),
        ("linear: 'false'", "is 'false', wanted true or false"),
        ("{linear: true, legacy_version: true}", "wanted at most one"),
        *[
            (bad, "wanted a mapping")
            for bad in ("1", "0", "margin=1", "[1]", "{margin: 1", "margin: 2020-13-01", "margin: 1:30")
        ],
        *[(f"margin: !!{tag}", "wanted a mapping") for tag in ("bool x", "timestamp x", "python/name:os.getcwd")],
        pytest.param("[" * 1000, "wanted a mapping", id="deep"),
        pytest.param(" " * 20_000, "wanted at most 16384", id="long"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError) as refusal:
        parse_param_str(ContrastiveOptions, text)
    assert message in str(refusal.value)


@pytest.mark.parametrize(("kind", "value"), [(choice(1, 3), True), (integer(0), 1.5), (several(integer(0)), [1, -1])])
def test_lookalikes_are_refused(kind, value):
    with pytest.raises(InputError, match=r"^it is .*, wanted "):
        kind.read("it", value)


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"{}[]:,'\"\n&*!-.1e ", "margin: ", "linear: ", "!!int ", "true"])).map("".join))
def test_any_text_gives_options_or_one_line(text):
    try:
        options = parse_param_str(ContrastiveOptions, text)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert options.margin >= 0 and isinstance(options.linear, bool)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (str({"source": "a", "mean": (104, 117, 123), "root": None}), {"mean": (104, 117, 123), "root": None}),
        (str({"source": "a", "mean": (7,), "root": "None"}), {"mean": (7,), "root": "None"}),
        ("source: a\nmean: (1, 2, 3)", {"mean": (1, 2, 3)}),
        (json.dumps({"source": "a\tb", "mean": [1, 2, 3]}, indent="\t"), {"source": "a\tb", "mean": (1, 2, 3)}),
        ("{source: a, batch_size: 064, seed: 09}", {"batch_size": 64, "seed": 9}),
        ("{'source': 'a: (1), b', root: faces (old)}", {"source": "a: (1), b", "root": "faces (old)"}),
    ],
)
def test_python_and_json_mean_what_they_mean_there(text, wanted):
    options = parse_param_str(FeedOptions, text)
    assert {name: getattr(options, name) for name in wanted} == wanted


@given(st.text(min_size=1, max_size=12) | st.sampled_from(["None", "064", "(a)", "a: (b), c", "1:30", "it's\t(x)"]))
def test_any_text_that_the_generator_writes_is_read_back(source):
    written = python_param("PairData", {"source": source, "root": source})["param_str"]
    options = parse_param_str(FeedOptions, written)
    assert options.source == options.root == source
