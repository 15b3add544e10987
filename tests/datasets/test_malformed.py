"""Whatever a file holds, it loads or is refused with the user's kind of error."""

import copy
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowrank_dpm.datasets import load_dataset
from lowrank_dpm.support.errors import InputError
from tests.datasets.scenes import EXPORTS, IMAGE, PETS, coco, keras, kitti, loaded, write, yolo

ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 12)
)
ENTITIES = '<!DOCTYPE a [<!ENTITY e0 "laugh">{}]>'.format(
    "".join(f'<!ENTITY e{level} "{f"&e{level - 1};" * 9}">' for level in range(1, 12))
)
BOMBS = {
    "names.yaml": f"{ALIASES}train: .\nnames: *a11",
    "numbered.yaml": f"{ALIASES}train: .\nnames: {{0: *a11}}",
    "split.yaml": f"{ALIASES}train: *a11",
    "path.yaml": f"{ALIASES}train: .\npath: *a11",
    "loop.yaml": "names: &a [*a]",
    "deep.yaml": "names:\n" + "- " * 5000,
    "deep.json": "[" * 200_000,
    "inside.json": '{"images": ' + "[" * 200_000,
    "digits.json": '{"images": [{"id": ' + "9" * 10_000 + "}]}",
    "voc.xml": f"{ENTITIES}<annotation><filename>&e11;</filename></annotation>",
    "cvat.xml": f'{ENTITIES}<annotations><image name="&e11;"/></annotations>',
    "deep.xml": "<annotation>" * 100_000,
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_that_expands_is_refused_by_name(name, tmp_path):
    write(tmp_path, {name: BOMBS[name], "a.jpg": IMAGE})
    tracemalloc.start()
    try:
        for path in (tmp_path, tmp_path / name):
            with pytest.raises(InputError, match=name) as refusal:
                load_dataset(path)
            assert len(str(refusal.value)) < 600
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_an_entity_does_not_read_another_file(tmp_path):
    doctype = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{(tmp_path / "name").as_uri()}">]>'
    xml = f"{doctype}<annotation><filename>&e;</filename></annotation>"
    write(tmp_path, {"x.xml": xml, "name": "a.jpg", "a.jpg": IMAGE})
    with pytest.raises(InputError, match=r"x\.xml: broken XML"):
        load_dataset(tmp_path)


def test_plain_aliases_are_read(tmp_path):
    config = "pets: &pets [cat, dog]\nnames: *pets\ntrain: &all .\nval: *all"
    write(tmp_path, {"x.yaml": config, "a.txt": yolo(), "a.jpg": IMAGE})
    assert loaded(tmp_path, split="val") == {"a.jpg": PETS}


def check_loads_or_is_refused(root):
    try:
        data = load_dataset(root)
    except (InputError, FileNotFoundError) as error:
        assert root.name in str(error)
    else:
        assert all((sample.boxes[:, 2:] > sample.boxes[:, :2]).all() for sample in data)


def slots(node):
    """Every container in a document, with each of its keys."""
    for key in range(len(node)) if isinstance(node, list) else list(node):
        yield node, key
        if isinstance(node[key], list | dict):
            yield from slots(node[key])


ODD_VALUES = [
    None,
    True,
    -1,
    1e308,
    10**400,
    "",
    "x",
    "\0",
    "/" * 9 + "x" * 300,
    [],
    [[1]],
    {},
    {"a": []},
]
JSON_SUFFIXES = (".json", ".jsonl", ".labels")
DOCUMENTS = [(name, export()) for name, export in EXPORTS.values() if name.endswith(JSON_SUFFIXES)]
TEXTS = [
    *((name, export()) for name, export in EXPORTS.values() if not name.endswith(JSON_SUFFIXES)),
    ("a.txt", yolo()),
    ("a.txt", kitti()),
    ("train.txt", keras()),
    ("faces.txt", "a.jpg\n1\n20 10 40 40 0 0 0 0 0 0\n"),
    ("label.txt", "# a.jpg 200 100\n20 10 60 50\n"),
    ("info.dat", "a.jpg 1 20 10 40 40\n"),
    ("x.yaml", "path: .\ntrain: [.]\nnames: {0: cat}\n"),
    ("x.data", "train = .\nnames = obj.names\n"),
]


@pytest.mark.parametrize(("name", "document"), DOCUMENTS)
@given(data=st.data())
def test_json_with_a_value_of_the_wrong_kind(name, document, data, tmp_path_factory):
    document = copy.deepcopy(document)
    node, key = data.draw(st.sampled_from(list(slots(document))))
    node[key] = data.draw(st.sampled_from(ODD_VALUES))
    files = {name: json.dumps(document), "a.jpg": IMAGE}
    check_loads_or_is_refused(write(tmp_path_factory.mktemp("set"), files))


@pytest.mark.parametrize(("name", "text"), TEXTS)
@given(data=st.data(), insert=st.text(',;"\n\0 -.9e[{<:/*', max_size=3), cut=st.integers(0, 9))
def test_text_with_a_stretch_replaced(name, text, data, insert, cut, tmp_path_factory):
    start = data.draw(st.integers(0, len(text)))
    files = {name: text[:start] + insert + text[start + cut :], "a.jpg": IMAGE}
    check_loads_or_is_refused(write(tmp_path_factory.mktemp("set"), files))


@pytest.mark.parametrize(
    ("size", "counts"),
    [([0, 200], "52203"), ([2**32, 1], "52203"), ([100, 200], "52o"), ([100, 200], [5, -2])],
)
def test_a_broken_mask_is_refused(size, counts, tmp_path):
    document = coco(PETS[:1])
    document["annotations"][0] |= {"bbox": [], "segmentation": {"size": size, "counts": counts}}
    with pytest.raises(InputError, match=r"annotations\[0\], segmentation: .*(size|counts)"):
        load_dataset(write(tmp_path, {"x.json": document, "a.jpg": IMAGE}))
