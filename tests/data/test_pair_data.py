import tracemalloc

import numpy as np
import pytest

import support
from caffe_siamese.data.feed import Feed
from caffe_siamese.data.feed_options import FeedOptions
from caffe_siamese.errors import InputError
from caffe_siamese.workers import ALONE, sharing_batches
from caffe_siamese_tools.system.pycaffe import caffe, pb
from support_data import batches, pair_data, worker, write_idx

LAYOUTS = ["groups", "adjacent", "halves"]
IMAGES = np.random.default_rng(0).integers(256, size=(24, 6, 6))


@pytest.fixture
def flat(tmp_path):
    """Image n has the value n all over, and the identity n // 6."""
    return write_idx(tmp_path, np.arange(24)[:, None, None] * np.ones((6, 6)), np.arange(24) // 6)


@pytest.fixture
def noise(tmp_path):
    return write_idx(tmp_path, IMAGES, np.arange(24) // 6, "noise-{}-idx{}-ubyte")


@pytest.fixture
def pair_list(tmp_path):
    for n in range(5):
        support.write_image(tmp_path / f"{n}.png", np.full((4, 4), n, np.uint8))
    (tmp_path / "pairs.txt").write_text("0.png 1.png 1\n2.png 3.png 1\n4.png 4.png 1\n0.png 2.png 0\n3.png 1.png 0\n")
    return tmp_path / "pairs.txt"


def filled(feed, number):
    blob = np.empty((feed.count, *feed.options.shape), np.float32)
    return blob, feed.fill(number, blob)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_labels_and_sim_belong_to_the_images(flat, layout):
    tops = ("data", "sim", "label") if layout == "halves" else ("data", "label")
    found = batches(pair_data(flat, tops, batches=layout, batch_size=8), 5)
    assert found["data"].shape == (5, 8, 3, 6, 6)
    np.testing.assert_array_equal(found["label"], found["data"][:, :, 0, 0, 0] // 6)
    if layout == "halves":
        np.testing.assert_array_equal(found["sim"], found["label"][:, :4] == found["label"][:, 4:])
        assert (found["sim"].sum(axis=1) == 2).all()


def test_a_pair_list_gives_its_pairs_but_for_an_image_with_itself(pair_list):
    found = batches(pair_data(pair_list, ("data", "sim"), batch_size=4), 6)
    images = found["data"][:, :, 0, 0, 0]
    pairs = set(zip(images[:, :2].flat, images[:, 2:].flat, found["sim"].flat))
    assert pairs == {(0, 1, 1), (2, 3, 1), (0, 2, 0), (3, 1, 0)}


def test_a_test_pass_is_long_enough_for_every_listed_pair(pair_list):
    found = batches(pair_data(pair_list, ("data", "sim"), batch_size=2), 4, caffe.TEST)
    assert len(np.unique(found["data"], axis=0)) == 4


def test_test_batches_repeat_and_are_not_augmented(noise):
    plain = batches(pair_data(noise, batch_size=8), 6, caffe.TEST)["data"]
    found = batches(pair_data(noise, batch_size=8, mirror=True, distort=2, turns=True), 6, caffe.TEST)["data"]
    np.testing.assert_array_equal(found, plain)
    assert (found[:3] == found[3:]).all() and (found[0] != found[1]).any()
    assert {image.tobytes() for image in found[:, :, 0].reshape(-1, 6, 6).astype(int)} <= {x.tobytes() for x in IMAGES}


def test_random_crops_and_mirrors_are_exact_and_all_occur(noise):
    found = batches(pair_data(noise, channels=1, crop=5, mirror=True), 40)["data"].reshape(-1, 25)
    views = [IMAGES[:, y : y + 5, x : x + 5][..., ::flip] for y in (0, 1) for x in (0, 1) for flip in (1, -1)]
    np.testing.assert_array_equal(np.unique(found, axis=0), np.unique(np.reshape(views, (-1, 25)), axis=0))


def test_each_quarter_turn_is_an_identity(noise):
    found = batches(pair_data(noise, channels=1, turns=True), 3)
    assert set(found["label"].flat) == set(range(16))
    for image, label in zip(found["data"].reshape(-1, 6, 6), found["label"].astype(int).flat):
        assert np.rot90(image, -(label % 4)).tolist() in IMAGES[label // 4 * 6 :][:6].tolist()


@pytest.mark.parametrize("turns", [1, 4])
def test_each_mirror_image_is_an_identity(noise, turns):
    found = batches(pair_data(noise, channels=1, turns=turns > 1, mirror_identities=True), 6)
    assert set(found["label"].flat) == set(range(8 * turns))
    for image, label in zip(found["data"].reshape(-1, 6, 6), found["label"].astype(int).flat):
        identity, pose = divmod(label, 2 * turns)
        unmirrored = image[:, ::-1] if pose >= turns else image
        assert np.rot90(unmirrored, -(pose % turns)).tolist() in IMAGES[identity * 6 :][:6].tolist()


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_the_images_of_an_identity_are_distorted_alike_and_anew_in_each_batch(tmp_path, layout):
    """All show the same but for a corner, and forgeries must not stand out from their writer."""
    for number in range(24):
        pixels = np.pad(IMAGES[0], 9)
        pixels[0, 0] = number + 1
        support.write_image(tmp_path / f"{number % 3}{'_forg' * (number > 17)}/{number}.png", pixels.astype(np.uint8))
    options = {"channels": 1, "batch_size": 12, "forgery_suffix": "_forg", "batches": layout}
    plain, found = (batches(pair_data(tmp_path, distort_identities=strength, **options), 4) for strength in (0, 2))
    assert (found["label"] == plain["label"]).all() and found["label"].max() > 3
    writers = (plain["data"][:, :, 0, 0, 0].astype(int) - 1) % 3 + 3 * np.arange(4)[:, None]
    middles = found["data"][:, :, 0, 6:-6, 6:-6].reshape(48, -1)
    assert ((middles[:, None] == middles).all(axis=2) == (writers.reshape(-1, 1) == writers.ravel())).all()


def test_within_folders_a_whole_folder_is_distorted_alike(tmp_path):
    for number in range(24):
        pixels = np.pad(IMAGES[0], 9)
        pixels[0, 0] = number + 1
        support.write_image(tmp_path / f"{number % 6 // 3}/{number % 3}/{number}.png", pixels.astype(np.uint8))
    found = batches(pair_data(tmp_path, batch_size=20, batches="groups", within_folders=True, distort_identities=2))
    middles, folders = found["data"][0, :, 0, 6:-6, 6:-6].reshape(20, -1), found["label"][0] // 3
    assert ((middles[:, None] == middles).all(axis=2) == (folders[:, None] == folders)).all()


def test_the_phases_share_no_held_out_image(flat):
    train, test = (batches(pair_data(flat, holdout=0.3), 9, phase)["data"] for phase in (caffe.TRAIN, caffe.TEST))
    assert sorted([*np.unique(train), *np.unique(test)]) == list(range(24))


def test_the_phases_agree_on_a_size_taken_from_the_data(tmp_path):
    for n in range(8):
        support.write_image(tmp_path / f"{n // 4}/{n}.png", np.full((4 + n, 5), n, np.uint8))
    for phase in caffe.TRAIN, caffe.TEST:
        assert batches(pair_data(tmp_path, holdout=0.3), 1, phase)["data"].shape[3:] == (4, 5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_batch_depends_on_seed_rank_and_number_alone(noise, layout):
    def feed(seed=0, rank=0, team=ALONE):
        return Feed(
            FeedOptions(source=str(noise), batches=layout, batch_size=12, distort=1, seed=seed), True, rank, team
        )

    used = feed()
    others = [filled(used, 8), filled(feed(seed=1), 7), filled(feed(rank=1), 7)]
    whole = filled(used, 7)[0]
    assert (filled(feed(), 7)[0] == whole).all() and all((other != whole).any() for other, _ in others)
    teams = [worker(rank, 4) for rank in range(4)]
    stretches = {"halves": 2, "groups": 3}.get(layout, 1)  # each is shared out; groups are dealt a row at a time
    parts = [filled(feed(team=team), 7)[0].reshape(stretches, -1) for team in teams]
    np.testing.assert_array_equal(np.hstack(parts), whole.reshape(stretches, -1))


def test_a_small_cache_bounds_memory_and_changes_no_batch(faces):
    def sums(cache_mb):  # the images take 13.5 MB
        options = FeedOptions(source=str(faces), height=256, width=256, batch_size=2, cache_mb=cache_mb)
        feed = Feed(options, True, 0, ALONE)
        return [filled(feed, number)[0].sum() for number in range(20)]

    wanted = sums(100)
    tracemalloc.start()
    found, peak = sums(2), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == wanted == sums(0) and peak < 5 * 2**20


@pytest.mark.parametrize(
    "options, message",
    [
        ({"batch_size": 7}, "odd batch_size"),
        ({"batches": "groups", "batch_size": 25}, "wanted 3 to 24"),
        ({"batches": "listed"}, "want a whole list"),
        ({"height": 8}, "both or neither"),
        ({"crop": 7}, "fit in 6 x 6"),
        ({"mean": [1, 2]}, "2 mean values"),
        ({"scale": 0}, "scale 0"),
        ({"mirror": True, "mirror_identities": True}, "wanted one"),
        ({"within_folders": True}, "wants batches: groups"),
        ({"within_folders": True, "batches": "groups", "batch_size": 8}, "all identities in one folder"),
        ({"turns": True, "height": 4, "width": 5}, "square"),
        ({"mean_file": "absent"}, "absent: No such file"),
        ({"mirorr": True}, "did you mean 'mirror'"),
        ({"tops": ("data", "sim", "label")}, "3 tops"),
    ],
)
def test_mistakes(flat, options, message):
    with pytest.raises(InputError, match=f"PairData.*{message}"):
        batches(pair_data(flat, **options))


@pytest.mark.parametrize("labels, message", [([1, 1, 1], "no different pair"), ([1, 2, 3], "no same pair")])
def test_data_without_both_kinds_of_pair_is_refused(tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        batches(pair_data(write_idx(tmp_path, IMAGES[:3], labels)))


def test_every_option_is_in_the_manual():
    manual = (support.ROOT / "docs/data.md").read_text(encoding="utf-8")
    assert [name for name in FeedOptions.__dataclass_fields__ if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("param", ["param { lr_mult: 0 decay_mult: 0 }", ""])
def test_caffe_train_resumes_exactly(tmp_path, noise, param):
    """With a test net whose layer has the same name, two batches a step, and weight decay."""
    layer = pair_data(noise, ("data", "sim"), param, batches="halves", batch_size=8, distort=1, scale=0.002)
    (tmp_path / "net.prototxt").write_text(f"""{layer}
        layer {{ name: "ip" type: "InnerProduct" bottom: "data" top: "ip"
                 inner_product_param {{ num_output: 4 weight_filler {{ type: "xavier" }} }} }}
        layer {{ name: "cut" type: "Slice" bottom: "ip" top: "a" top: "b" slice_param {{ axis: 0 }} }}
        layer {{ name: "loss" type: "ContrastiveLoss" bottom: "a" bottom: "b" bottom: "sim" top: "loss" }}""")
    (tmp_path / "solver.prototxt").write_text("""net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" momentum: 0.9
        weight_decay: 0.1 iter_size: 2 max_iter: 20 snapshot: 10 snapshot_prefix: "s" test_iter: 2 test_interval: 3
        random_seed: 1 solver_mode: CPU""")

    def train(*arguments):
        support.run("caffe", "train", "--solver", "solver.prototxt", *arguments, *support.device(), cwd=tmp_path)
        model = tmp_path / "s_iter_20.caffemodel"
        layers = pb.NetParameter.FromString(model.read_bytes()).layer
        model.unlink()
        return next(list(layer.blobs[0].data) for layer in layers if layer.name == "ip")

    straight = train()
    assert train("--snapshot", "s_iter_10.solverstate") == straight and np.isfinite(straight).all()


def test_the_caffe_binary_finds_non_ascii_names_without_a_locale(tmp_path):
    folder = support.write_identities(tmp_path / "café/zoë", 2, 2).parent
    lines = [f"zoë/person{who}/0{n}.png {who}" for who in (0, 1) for n in (0, 1)]
    (folder / "list.txt").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "net.prototxt").write_text(pair_data(folder / "list.txt", batch_size=2))
    done = support.run(
        "caffe",
        "time",
        "--model",
        tmp_path / "net.prototxt",
        "--iterations",
        1,
        env={"LC_ALL": "C", "GLOG_minloglevel": "0"},
    )
    assert "Top shape: 2 3 24 20" in done.stderr


def test_workers_each_get_every_identity_of_a_group_batch(faces):
    layer, parts = pair_data(faces, batches="groups", batch_size=16), []
    for rank in range(2):
        with sharing_batches(worker(rank, 2)):
            parts.append(batches(layer))
    whole = batches(layer)
    assert set(parts[0]["label"][0]) == set(parts[1]["label"][0]) == set(whole["label"][0])
    assert (np.stack([part["data"][0] for part in parts], axis=1).reshape(whole["data"].shape) == whole["data"]).all()
