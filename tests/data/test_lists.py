import csv
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import support
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.errors import InputError
from support_data import named

ROWS = [("a/1 x.jpg", "Ann Lee"), ("zoë/é.PNG", "Zoë"), ("a/2.jpeg", "Ann Lee")]


def read(folder, text, root=None, **options):
    (folder / "list.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_dataset(str(folder / "list.txt"), ReadOptions(root, **options))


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
    labels = ["7", "007", "7.0", '"7"', "7.000e+00", "10", str(2**64), str(2**64 + 1)]
    dataset = read(tmp_path, "\n".join(f"{n}.jpg {label}" for n, label in enumerate(labels)))
    assert dataset.labels.tolist() == [0, 0, 0, 0, 0, 1, 2, 3]


def test_a_repeated_line_is_one_image(tmp_path):
    dataset = read(tmp_path, "a.jpg 1\nb.jpg 2\n./a.jpg 1")
    assert (len(dataset), dataset.count_pairs()) == (2, (0, 1))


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
        ("a.jpg 1\nb 2", ":2: .*wanted a path ending"),
        ("a.raw 1\nb.jpg 2", ":1: .*wanted a path ending"),
        ("a.jpg,1,train", r": cannot tell which column .* 2 \('1'\), 3 \('train'\)"),
        ("a.jpg;ann;train", ": cannot tell which column"),
        ("a.jpg 1 20 30", ": cannot tell which column"),
        ("a.jpg 1\nb.jpg 1 # blurred", ": cannot tell which column"),
        ("a.jpg b.jpg 1\na.jpg c.jpg 0\nb.jpg c.jpg -1", ":3: found both 0 and -1"),
        ("a.jpg 1\nb.jpg 1\na.jpg 2", ":3: .*another label on line 1"),
        ("4,a.jpg\n#5,b.jpg", ":2: a label or a comment"),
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


PEOPLE = [(f"img/p{person}/{shot}.png", f"a{person}", f"cam{shot % 2}") for person in (1, 2, 3) for shot in range(4)]


def table(header, line):
    rows = (
        line.format(path=path, who=who, number=who[1:], cam=cam, row=row) for row, (path, who, cam) in enumerate(PEOPLE)
    )
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("animal,photo", "{who},{path}"),
        ("", "{row}\t{number}.000000\t{path}"),  # MXNet's
        ("row item group file", "{row} {number} 1 {path}"),
        ("", "{who} {path}"),
        (",file,animal", "{row},{path},{who}"),  # pandas'
        ('"","file","animal"', '"{row}","{path}","{who}"'),  # R's
        ("file,person,light", "{row},{path},{who},{cam}"),  # R's, with unnamed row names
        ("id;file;label;light;taken", "{row};{path};{who};{cam};May {row}, 2020"),
        ("Camera,File,Animal", "{cam},{path},{who}"),
        ("path label light", "{path} {number} {cam}"),
        ("", "{path},{number},{who}"),
        ("", "{path} {who} train"),
        ("path,user_id,label", "{path},{who},{cam}"),
        ("path name pose", "{path} {who} {cam}x"),
    ],
)
def test_the_columns_of_paths_and_labels_are_found(tmp_path, header, line):
    support.write_image(tmp_path / PEOPLE[0][0], np.zeros((2, 2), np.uint8))
    dataset = read(tmp_path, table(header, line))
    assert [name for name, _ in named(dataset)] == [path for path, _, _ in PEOPLE]
    assert dataset.labels.tolist() == [0] * 4 + [1] * 4 + [2] * 4


@pytest.mark.parametrize(
    ("header", "line", "choice"),
    [
        ("", "{path} {number} {cam}", "2"),
        ("path,id,class", "{path},{who},{cam}", "id"),
        ("", "{path} {who} {cam}x", "2"),
        ("file,Animal,light", "{path},{who},{cam}", "animal"),
    ],
)
def test_a_column_in_doubt_is_asked_for(tmp_path, header, line, choice):
    with pytest.raises(
        InputError, match=r"which column holds the identities; give --label-column with one of 2 .*, 3 "
    ):
        read(tmp_path, table(header, line))
    assert read(tmp_path, table(header, line), label_column=choice).count_pairs() == (18, 48)
    with pytest.raises(InputError, match="has no column 'age'"):
        read(tmp_path, table(header, line), label_column="age")


def test_names_with_spaces_stay_whole_and_tabs_may_line_a_column_up(tmp_path):
    rows = [("a.jpg", "Ann Lee"), ("b b.jpg", "Ann Roe"), ("c.jpg", "Bo Lee"), ("d.jpg", "Ann Lee"), ("e.jpg", "Cher")]
    assert named(read(tmp_path, "\n".join(map(" ".join, rows)))) == rows
    assert named(read(tmp_path, "\n".join(path + "\t" * (8 - len(path)) + who for path, who in rows))) == rows


@pytest.mark.parametrize("missing", ["-1", "-1.0", "NA", "#N/A", "#REF!", "NaN", "NONE", "\\N", ""])
@pytest.mark.parametrize("line", ["{0} {1}", "{0},{1}", "{1},{0}", "{1}\t{0}"])
def test_a_missing_label_is_no_identity(tmp_path, missing, line):
    rows = [(f"{n}.jpg", label) for n, label in enumerate([missing, "7", "7", missing, "8", missing])]
    dataset = read(tmp_path, "\n".join(line.format(*row) for row in rows))
    assert (dataset.labels.tolist(), dataset.count_pairs()) == ([-1, 0, 0, -1, 1, -1], (1, 11))


@pytest.mark.parametrize(
    ("header", "same", "different", "options", "assumed"),
    [
        ("a,b,label", 1, 0, {}, 1),
        ("", 1, -1, {}, 1),
        ("a,b,same_or_different", "yes", "no", {}, 1),
        ("a,b,is_same", 1, 0, {}, 1),
        *(
            (f"a,b,{name}", 0, 1, {}, 0)
            for name in (
                "not_genuine",
                "unmatched",
                "is_not_the_same",
                "forged",
                "Is Different",
                "mismatch",
                "not_same",
                "impostor",
            )
        ),
        ("a,b,forged", "genuine", "forged", {}, None),
        ("", 0, 1, {"same_flag": 0}, None),
        ("a,b,forged", 1, 0, {"same_flag": 1}, None),
    ],
)
def test_what_a_flag_means(tmp_path, header, same, different, options, assumed):
    dataset = read(tmp_path, f"{header}\na.jpg,b.jpg,{same}\na.jpg,c.jpg,{different}", **options)
    assert (dataset.pairs[:, 2].tolist(), dataset.guessed_same_flag) == ([1, 0], assumed)


def test_the_flags_are_found_among_other_columns(tmp_path):
    text = ",fold,a,b,target,score\n0,1,a.jpg,b.jpg,0,0.3\n1,1,a.jpg,c.jpg,1,0.5\n2,2,b.jpg,d.jpg,0,0.1"
    assert read(tmp_path, text).pairs.tolist() == [[0, 1, 0], [0, 2, 1], [1, 3, 0]]


@pytest.mark.parametrize("text", ["path,camera\na.jpg,1\nb.jpg,1\nc.jpg,2", "a.jpg train\nb.jpg train\nc.jpg test"])
def test_cameras_and_parts_are_no_identities(tmp_path, text):
    assert not hasattr(read(tmp_path, text), "labels")
    assert read(tmp_path, text, label_column="2").count_pairs() == (1, 2)
