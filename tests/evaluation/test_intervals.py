"""Intervals, and figures that the data cannot support."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import caffe_siamese_tools as siamese
from caffe_siamese_tools.evaluation import impostors, scores
from caffe_siamese_tools.evaluation.intervals import mean_interval
from caffe_siamese_tools.evaluation.sampled_pairs import sampled_pairs
from caffe_siamese_tools.evaluation.worth import warning_about
from support import cli, device, refusal, write_identities, write_image
from support_data import dataset_of


def people(count, images, rng):
    """Some people vary far more than others, as real ones do."""
    dataset = dataset_of([images] * count)
    centres, spreads = rng.normal(size=(count, 6)), rng.uniform(0.2, 1.0, (count, 1))
    noise = spreads[dataset.labels] * rng.normal(size=(len(dataset), 6))
    return dataset, (centres[dataset.labels] + noise).astype(np.float32)


def figures_of(dataset, rows, threshold=2.2):
    return scores.score(dataset, rows, scores.curve_of(dataset, rows, threshold), threshold=threshold, ways=2)


def test_intervals_hold_the_figures_of_the_whole_population():
    rng = np.random.default_rng(0)
    truth = figures_of(*people(1500, 3, rng))
    samples = [figures_of(*people(10, 10, rng))["intervals"] for _ in range(30)]
    for name in "eer", "auc", "far", "frr":
        value = {**truth, **truth["at_threshold"]}[name]
        low, high = np.array([sample[name] for sample in samples]).T
        assert ((low <= value) & (value <= high)).mean() >= 0.85 and (high - low).mean() < 0.45, name


def test_more_people_narrow_an_interval_and_more_images_of_the_same_people_hardly_do():
    def width(count, images):
        return np.ptp(figures_of(*people(count, images, np.random.default_rng(1)))["intervals"]["eer"])

    assert width(200, 10) < width(10, 10) / 3 and width(10, 200) > width(10, 10) / 2


def test_no_error_in_little_data_is_not_certainty():
    dataset = dataset_of([4] * 5)
    low, high = figures_of(dataset, 10 * np.eye(5, dtype=np.float32)[dataset.labels])["intervals"]["eer"]
    assert low == 0 and high == pytest.approx(1.96**2 / (15 + 1.96**2))  # Wilson's, for 15 independent pairs
    assert mean_interval(np.ones(15), np.arange(15))[0] == pytest.approx(1 - high)


@given(st.lists(st.integers(1, 5), min_size=2, max_size=6).filter(lambda sizes: max(sizes) > 1), st.integers(0, 3))
def test_a_small_sample_of_pairs_is_all_of_them(sizes, strangers):
    dataset = dataset_of(sizes, strangers)
    labels, sample = dataset.labels, sampled_pairs(dataset, np.zeros((len(dataset), 1), np.float32))
    pairs = itertools.combinations(range(len(dataset)), 2)
    wanted = [(a, b, labels[a] == labels[b]) for a, b in pairs if max(labels[a], labels[b]) >= 0]
    assert sorted((*sorted(pair), same) for pair, same in zip(sample.images.tolist(), sample.same)) == wanted


@given(st.floats(1e-9, 0.4))
def test_a_normal_tail_goes_on_as_it_should(rate):
    tail = impostors.tail_of(lambda share: norm.ppf(share, 1.4, 0.1), 1000)
    assert impostors.distance_at(tail, rate) == pytest.approx(norm.ppf(rate, 1.4, 0.1), abs=1e-3)


def test_too_little_data_gives_no_figure_and_no_threshold_and_says_what_is_needed(strangers, tmp_path):
    data, run = write_identities(tmp_path / "data", 9, 3), tmp_path / "run"
    done = cli("train", data, "--out", run, "--iterations", 5, "--workers", 1, *device())
    assert "%" not in done.stdout + done.stderr and "it takes 10" in done.stdout
    assert "no threshold is stored" in done.stdout.splitlines()[-1]
    model, image = siamese.load(run), data / "person0/00.png"
    assert (
        model.card.threshold is None and model.metrics["eer"] is None and "ROC" not in (run / "report.html").read_text()
    )
    assert "no threshold" in refusal("compare", run, image, image)

    few = write_identities(tmp_path / "few", 3, 2, seed=2)
    assert "with 3 same pairs" in refusal("calibrate", run, few) and "7 more" in model.evaluate(few)["too_little_data"]
    model.calibrate(strangers)
    assert model.compare(image, image).same


def test_small_data_holds_out_more_identities(tmp_path):
    messages = cli("generate", write_identities(tmp_path / "data", 30, 4), "--out", tmp_path / "run").stderr
    assert "held out 32 images of 8 identities" in messages


def test_a_run_on_few_identities_says_that_it_holds_only_for_those(trained):
    metrics = siamese.load(trained).metrics
    assert "these same identities only" in metrics["note"] and "14 more" in metrics["note"]
    assert metrics["intervals"]["eer"][0] <= metrics["eer"] < metrics["intervals"]["eer"][1]


def test_a_model_that_has_learnt_nothing_says_so_last(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(400):
        write_image(tmp_path / f"data/{number % 40}/{number}.png", rng.integers(256, size=(12, 12), dtype=np.uint8))
    words = ["train", tmp_path / "data", "--out", tmp_path / "run", "--iterations", 3, "--workers", 1, *device()]
    assert "near chance" in cli(*words).stdout.splitlines()[-1]
    done = cli(*words, "--json")
    assert "near chance" in done.stderr.splitlines()[-1] and json.loads(done.stdout)["baselines"]["raw_pixels"] > 0.4
    assert 'class="warning"' in (tmp_path / "run/report.html").read_text()


def test_a_model_is_measured_against_both_baselines():
    assert "raw pixels" in warning_about(0.2, {"raw_pixels": 0.2, "starting_weights": 0.3})
    assert "started from" in warning_about(0.1, {"raw_pixels": 0.2, "starting_weights": 0.1})
    assert warning_about(0.1, {"raw_pixels": 0.2, "starting_weights": 0.11}) is None
