import struct as binary
import tracemalloc
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from lowrank_dpm import load_model
from lowrank_dpm.model import Features
from lowrank_dpm.model.voc_release import read_voc_release
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.mirroring import mirror_image
from tests.model_files import assert_same, voc_struct
from tests.synthetic import random_model

CELL_ARRAYS = ("rules", "anchor", "bboxpred")


def matlab(value, name=""):
    """Dictionaries become structs, and lists of them struct arrays or cell arrays."""
    if isinstance(value, dict):
        return {key: matlab(item, key) for key, item in value.items()}
    if name in CELL_ARRAYS:
        cells = np.empty(len(value), object)
        for index, item in enumerate(value):
            cells[index] = matlab(item)
        return cells
    if isinstance(value, list) and value and isinstance(value[0], dict):
        records = np.empty(len(value), [(key, object) for key in value[0]])
        for index, item in enumerate(value):
            records[index] = tuple(matlab(item).values())
        return records
    return value


def saved(folder, struct):
    savemat(path := folder / "final.mat", {"model": matlab(struct)}, do_compression=True)
    return path


@pytest.mark.parametrize("windows", [((4, 5),), ((4, 5), (6, 3), (1, 1))])
@pytest.mark.parametrize("extra_octave", [False, True])
def test_release_5(tmp_path, windows, extra_octave):
    model = random_model(
        windows=windows, parts=(3, 1, 0)[: len(windows)], extra_octave=extra_octave
    )
    loaded = load_model(saved(tmp_path, voc_struct(model, 5)))
    assert loaded.provenance == {"format": "voc-release5", "file": "final.mat"}
    assert_same(loaded, model, ignore=["provenance"])


def test_release_4_is_already_mirrored_and_moves_parts_freely(tmp_path):
    model = random_model(max_displacement=None)
    loaded = load_model(saved(tmp_path, voc_struct(model, 4)))
    assert loaded.provenance["format"] == "voc-release4"
    assert not any(component.scale_prior.any() for component in loaded.components)
    assert_same(loaded, model, ignore=["provenance", "scale_prior"])


def test_release_5_mirrors_what_is_marked_as_flipped(tmp_path):
    model = random_model(windows=((1, 2),), parts=1)
    root = np.zeros((1, 2, 32))
    # Gradients at 20 degrees, signed and unsigned; a texture channel; truncation.
    root[0, 0, [1, 19, 27, 31]] = 1, 2, 3, 4
    left = replace(model.components[0], root=root, deformations=[[[0.5, 0.25], [2, 1]]])
    struct = voc_struct(replace(model, components=[left]), 5)
    struct["filters"][0]["flip"] = struct["rules"][4][0]["def"]["flip"] = True
    (right,) = load_model(saved(tmp_path, struct)).components
    assert np.argwhere(right.root).tolist() == [[0, 1, 8], [0, 1, 26], [0, 1, 29], [0, 1, 31]]
    assert right.root[right.root != 0].tolist() == [1, 2, 3, 4]
    assert right.deformations.tolist() == [[[0.5, 0.25], [2, -1]]]


def test_box_prediction_follows_the_filters_not_the_rule(tmp_path):
    model = random_model(windows=((4, 5),))
    struct = voc_struct(model, 5)
    rule = struct["rules"][0][0]
    for key in ("rhs", "anchor"):
        rule[key] = [rule[key][index] for index in (0, 2, 3, 1)]
    (loaded,), (original,) = load_model(saved(tmp_path, struct)).components, model.components
    np.testing.assert_array_equal(loaded.parts, original.parts[[1, 2, 0]])
    expected = original.box_predictor[:, [0, 1, 4, 5, 6, 7, 2, 3, 8]]
    np.testing.assert_array_equal(loaded.box_predictor, expected)


def weights(struct, holder):
    return struct["blocks"][holder["blocklabel"] - 1]["w"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: s.update(type="G"), "grammar model"),
        (lambda s: s["rules"][4].append(s["rules"][6][0]), "alternatives"),
        (lambda s: s["rules"][4][0].update(rhs=7), "nested"),
        (lambda s: s["rules"][0][0]["anchor"][1].fill(0), "one octave below"),
        (lambda s: s["rules"][0][0].update(detwindow=(9, 9)), "window differs"),
        (lambda s: weights(s, s["rules"][2][0]["def"]).fill(0.1), "root can move"),
        (lambda s: weights(s, s["rules"][4][0]["offset"]).fill(1), "bias of its own"),
        (lambda s: weights(s, s["filters"][0]).fill(np.nan), "not finite"),
        (lambda s: s.update(start=0), "item 0 of"),
        (lambda s: s.pop("symbols"), "not a voc-release.*symbols"),
        (lambda s: s.update(rootfilters=1), "voc-release3"),
    ],
)
def test_what_would_score_wrongly_is_refused(tmp_path, change, cause):
    change(struct := voc_struct(random_model(), 5))
    with pytest.raises(ValueError, match=rf"final\.mat: .*{cause}"):
        load_model(saved(tmp_path, struct))


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({"net": 1}, "holds.*net"), ({"model": 1}, "not a voc"), ({"model": [1, 2]}, "one struct")],
)
def test_other_mat_files(tmp_path, variables, cause):
    savemat(path := tmp_path / "other.mat", variables)
    with pytest.raises(ValueError, match=cause):
        load_model(path)


@given(st.floats(0.02, 0.99))
def test_truncation(tmp_path_factory, share):
    path = saved(tmp_path_factory.getbasetemp(), voc_struct(random_model(parts=1), 5))
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match=r"final\.mat: .*truncated"):
        load_model(path)


def element(kind, content, size=None):
    tag = binary.pack("<II", kind, len(content) if size is None else size)
    return tag + content + bytes(-len(content) % 8)


def array(matlab_class, shape, content=b"", name=b"", extra_size=0):
    flags, sides = binary.pack("<II", matlab_class, 0), binary.pack("<ii", *shape)
    body = element(6, flags) + element(5, sides) + element(1, name) + content
    return element(14, body, len(body) + extra_size)


def three_gigabytes(name):
    """Repeats one deflated block, which is far quicker than deflating them all."""
    size, block = 3 << 30, 1 << 22
    deflater = zlib.compressobj()
    start = array(6, (size // 8, 1), element(9, b"", size), name, extra_size=size)
    head, zeros = (
        deflater.compress(piece) + deflater.flush(zlib.Z_FULL_FLUSH)
        for piece in (start, bytes(block))
    )
    stream = head + zeros * (size // block)
    return binary.pack("<II", 15, len(stream)) + stream


def nested(depth):
    inner = array(6, (0, 0), element(9, b""))
    for _ in range(depth):
        inner = array(1, (1, 1), inner)
    return array(1, (1, 1), inner, b"model")


MAT_HEADER = b"MATLAB 5.0".ljust(124) + b"\0\1IM"
NO_FIELDS = element(5, binary.pack("<i", 32)) + element(1, b"")


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        (lambda: three_gigabytes(b"model"), "limit of 64 MiB"),
        (lambda: three_gigabytes(b"other"), "holds.*other"),
        (lambda: array(1, (30_000, 30_000), name=b"model"), "limit of 64 MiB"),
        (lambda: array(2, (3000, 3000), NO_FIELDS, b"model"), "limit of 64 MiB"),
        (lambda: array(1, (1, 1), array(4, (40_000, 40_000), element(16, b"")), b"model"), "limit"),
        (lambda: array(6, (1, 1), element(9, b"", 3 << 30), b"model"), "truncated"),
        (lambda: array(6, (1, 1), element(999, bytes(8)), b"model"), "damaged"),
        (lambda: nested(100), "nested"),
    ],
)
def test_a_small_file_that_would_overwhelm_scipy_is_refused(tmp_path, variable, cause):
    (path := tmp_path / "huge.mat").write_bytes(MAT_HEADER + variable())
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=rf"huge\.mat: .*{cause}"):
            load_model(path)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_other_variables_beside_the_model_are_passed_over(tmp_path):
    model = random_model()
    content = saved(tmp_path, voc_struct(model, 5)).read_bytes()
    string = element(6, binary.pack("<II", 17, 0)) + element(1, b"title") + element(1, b"MCOS")
    together = content[:128] + three_gigabytes(b"features") + element(14, string) + content[128:]
    assert_same(read_voc_release(together, "final.mat"), model, ignore=["provenance"])


def test_one_filter_cannot_be_named_without_end(tmp_path):
    struct = voc_struct(random_model(windows=((40, 40),), parts=1), 5)
    struct["rules"][0] *= 200
    with pytest.raises(InputError, match="limit of 64 MiB"):
        load_model(saved(tmp_path, struct))


def places(tree):
    """Each dictionary in the tree, with each of its keys."""
    if isinstance(tree, dict):
        yield from ((tree, key) for key in tree)
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from places(branch)


@settings(max_examples=100)
@given(st.data(), st.sampled_from([4, 5]), st.sampled_from(["x", [], [[1, 2], [3, 4]], {"a": 1}]))
def test_a_field_of_the_wrong_kind_is_the_files_fault(tmp_path_factory, data, release, wrong):
    model = random_model(windows=((2, 2),), parts=1)
    struct = voc_struct(model, release)
    holder, key = data.draw(st.sampled_from(list(places(struct))))
    holder[key] = np.array(wrong) if key not in CELL_ARRAYS else [np.array(wrong)]
    content = saved(tmp_path_factory.getbasetemp(), struct).read_bytes()
    try:
        (loaded,) = read_voc_release(content, "final.mat").components
    except InputError as error:
        assert str(error)
    else:
        np.testing.assert_array_equal(loaded.root, model.components[0].root)


def test_the_authors_models(shared):
    paths = sorted((shared / "models/release5").glob("*_final.mat"))
    paths.remove(grammar := shared / "models/release5/person_grammar_final.mat")
    with pytest.raises(ValueError, match="grammar model"):
        load_model(grammar)
    assert len(paths) == 21
    for path in paths:
        model = load_model(path)
        assert f"{model.label}_final" == path.stem
        assert model.extra_octave == (model.label == "inriaperson")
        assert (model.operating_point, model.max_displacement) == (0, 4)


def test_mirroring_gives_the_other_half_that_release_4_stores(shared):
    components = load_model(shared / "models/release4/car_final.mat").components
    for left, right in zip(components[::2], components[1::2], strict=True):
        assert_same(mirror_image(left, Features.HOG), right, ignore=["box_predictor"])
