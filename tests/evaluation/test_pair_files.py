import pytest

from caffe_siamese.data.options import ReadOptions
from caffe_siamese.errors import InputError
from caffe_siamese_tools.evaluation.pair_files import read_pairs

LFW = "2\t1\nAl\t1\t12\nAl\t1\tBo\t3\nBo\t3\t4\nBo\t4\tAl\t12\n"
IMAGES = ["Al/Al_0001.jpg", "Al/Al_0012.jpg", "Bo/Bo_0003.jpg", "Bo/Bo_0004.jpg"]
PAIRS = [[0, 1, 1], [0, 2, 0], [2, 3, 1], [3, 1, 0]]


def read(tmp_path, text):
    (tmp_path / "pairs.txt").write_bytes(text.encode())
    return read_pairs(str(tmp_path / "pairs.txt"), str(tmp_path), ReadOptions())[:2]


@pytest.mark.parametrize(
    "text",
    [
        LFW,
        LFW.replace("1", "\uff11"),
        *(LFW.replace("\t", separator) for separator in (" ", "  ", ",", "; ")),
        "\ufeff" + LFW.replace("\n", "\r\n\r\n"),
        '# note\n"2","1",,\n"Al","1","12",\n"Al",1,"Bo",3\n,,,\nBo,0003,4,\nBo,4,Al,12',
        "".join(f"{IMAGES[a]} {IMAGES[b]} {same}\n" for a, b, same in PAIRS),
    ],
)
def test_spellings_of_the_same_pairs(tmp_path, text):
    dataset, folds = read(tmp_path, text)
    assert [dataset.name(image) for image in range(len(dataset))] == IMAGES
    assert (dataset.pairs.tolist(), folds.tolist()) == (PAIRS, [0, 0, 1, 1])


def test_a_development_file_is_dealt_into_ten_balanced_folds(tmp_path):
    dataset, folds = read(tmp_path, "20\n" + "Al 1 2\n" * 20 + "Al 1 Bo 2\n" * 20)
    assert [dataset.pairs[folds == fold, 2].tolist() for fold in range(10)] == [[1, 1, 0, 0]] * 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LFW + "Al 1 2\n", "found 5 pairs, but its first line promises 4"),
        ("10 300\n", "promises 6000"),
        (LFW.replace("Bo\t3\t4", "Bo\t3\tAl\t4"), "pairs.txt:4: .* wanted 'name i j'"),
        (LFW.replace("Bo\t3\n", "Bo\tx\n"), "pairs.txt:3: .* wanted 'name1 i name2 j'"),
        ("a.jpg 0\nb.jpg 1\n", "found no pairs"),
    ],
)
def test_mistakes_are_located(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("flags", [(1, 0, 1, 0), (1, 0, 10, 0)])  # CPLFW's, and CALFW's with the fold
def test_two_lines_a_pair(tmp_path, flags):
    text = "".join(f"{IMAGES[a]} {flag}\n{IMAGES[b]} {flag}\n" for (a, b, _), flag in zip(PAIRS, flags))
    assert read(tmp_path, text)[0].pairs.tolist() == PAIRS


def test_a_list_of_labels_is_not_taken_for_two_lines_a_pair(tmp_path):
    with pytest.raises(InputError, match="found no pairs"):
        read(tmp_path, "".join(f"{n}.jpg {n // 2}\n" for n in range(12)))
