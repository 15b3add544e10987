from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from lowrank_dpm import load_model
from lowrank_dpm.model.voc_release import MIRRORED_CHANNELS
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


@pytest.mark.parametrize(
    "name", ["release4/car_final.mat", "release5/car_final.mat", "face/dpm_baseline.mat"]
)
def test_components_come_in_mirror_pairs(shared, name):
    """Release 4 stores both halves of a pair, so it checks the mirroring of release 5."""
    components = load_model(shared / "models" / name).components
    for left, right in zip(components[::2], components[1::2], strict=True):
        mirrored = replace(
            left,
            root=left.root[:, ::-1, MIRRORED_CHANNELS],
            parts=left.parts[:, :, ::-1, MIRRORED_CHANNELS],
            anchors=left.anchors * (1, -1) + (0, 2 * left.window[1] - 6),
            deformations=left.deformations * [[1, 1], [1, -1]],
        )
        assert_same(right, mirrored, ignore=["box_predictor"])
