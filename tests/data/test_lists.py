import csv
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_siamese.data.sources import open_dataset
from caffe_siamese.errors import InputError
from support_data import named

ROWS = [("a/1 x.jpg", "Ann Lee"), ("zoë/é.PNG", "Zoë"), ("a/2.jpeg", "Ann Lee")]


def read(folder, text, root=None):
    (folder / "list.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_dataset(str(folder / "list.txt"), root)


@pytest.mark.parametrize("line", ["{} {}", "{}\t{}", "{},{}", "{};{};;", "{} | {}", '"{}","{}"', "  ./{}   {} "])
@pytest.mark.parametrize(
    "head, end, slash", [("", "\n", "/"), ("\ufeff", "\r\n", "\\"), ("Title\n\npath,label\n# a.jpg 1\n", "\r,,\r", "/")]
)
def test_lists_as_people_save_them(tmp_path, line, head, end, slash):
    assert named(read(tmp_path, head + end.join(line.format(*row).replace("/", slash) for row in ROWS))) == ROWS


WORDS = st.text("abé猫' ,;\"-", max_size=6).map(lambda text: " ".join(f"x{text}y".split()))


@given(st.dictionaries(WORDS.map("{}.png".format), WORDS, min_size=1), st.sampled_from(",;\t"))
def test_reads_what_the_csv_module_quotes(tmp_path, rows, delimiter):
    with open(tmp_path / "list.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows([("path", "label"), *rows.items()])
    assert named(open_dataset(str(tmp_path / "list.csv"))) == list(rows.items())


def test_spacing_and_accents_do_not_split_an_identity(tmp_path):
    assert read(tmp_path, "a.jpg,Zoë Lee\nb.jpg,Zoë\xa0Lee\nc.jpg,Zoe\u0308  Lee").identities == ["Zoë Lee"]


@pytest.mark.parametrize("separator", "\t;")
def test_a_label_may_hold_a_comma_that_is_not_the_separator(tmp_path, separator):
    assert read(tmp_path, f"a.jpg{separator}Doe, Jane").identities == ["Doe, Jane"]


def test_numbers_are_one_identity_however_spelt_and_stay_apart_however_large(tmp_path):
    labels = ["7", "007", "7.0", '"7"', "10", str(2**64), str(2**64 + 1)]
    dataset = read(tmp_path, "\n".join(f"{n}.jpg {label}" for n, label in enumerate(labels)))
    assert dataset.labels.tolist() == [0, 0, 0, 0, 1, 2, 3]


def test_a_repeated_line_is_one_image(tmp_path):
    dataset = read(tmp_path, "a.jpg 1\nb.jpg 2\n./a.jpg 1")
    assert (len(dataset), dataset.listed.tolist(), dataset.count_pairs()) == (2, [0, 1, 0], (0, 1))


def test_pair_list(tmp_path):
    dataset = read(tmp_path, "a;b;same\na 1.jpg;b.jpg;1\nb.jpg c d.png 0\nc d.png\ta 1.jpg\tFALSE")
    assert [dataset.name(i) for i in range(3)] == ["a 1.jpg", "b.jpg", "c d.png"]
    assert dataset.pairs.tolist() == [[0, 1, 1], [1, 2, 0], [2, 0, 0]]


def test_where_paths_start(tmp_path, faces):
    image = str(faces / "person0/00.png")
    assert read(tmp_path, "a.jpg 1").store.path(0) == os.path.join(tmp_path, "a.jpg")
    for path in "person0/00.png", "/person0/00.png", image:
        assert read(tmp_path, f"{path} 1", str(faces)).store.path(0) == image


@pytest.mark.parametrize(
    "text, message",
    [
        ("", ": found no image paths"),
        ("a.jpg 1\n\nb.jpg", ":3: .*'path label' on every line"),
        ("a.jpg 1\nb 2", ":2: .*wanted a path ending"),
        ("a.raw 1\nb.jpg 2", ":1: .*wanted a path ending"),
        ("a.jpg,1,train", ":1: found several columns"),
        ("a.jpg;ann;train", ":1: found several columns"),
        ("a.jpg 1 20 30", ":1: found several columns"),
        ("a.jpg 1\nb.jpg 1 # blurred", ":2: found several columns"),
        ("a.jpg 1\nb.jpg 1\na.jpg 2", ":3: .*another label on line 1"),
        ("a.jpg ann\nb.jpg Ann", ":2: .*differ only in case"),
        ("a.jpg b.jpg 1\na.jpg c.jpg 2", ":2: .*wanted 0"),
        ("a.jpg b.jpg 1\nc.jpg 1", ":2: .*on every line"),
        ("a.jpg a.jpg 0", ":1: .*different from itself"),
        ("a.jpg 1\né.jpg 2".encode("cp1252"), ":2: .*wanted UTF-8"),
        ("a.jpg 1".encode("utf-16-le"), ": .*wanted UTF-8"),
    ],
)
def test_mistakes_name_the_line(tmp_path, text, message):
    with pytest.raises(InputError, match=f"list.txt{message}"):
        read(tmp_path, text)


@given(st.lists(st.sampled_from(["a", ".jpg", "1", "0", " ", ",", '"', "'", "\n", "\\", "#", "\t", "é", "."])))
def test_any_text_is_read_or_refused(tmp_path, pieces):
    try:
        assert len(read(tmp_path, "".join(pieces)))
    except InputError as error:
        assert "list.txt" in str(error) and "\n" not in str(error)
