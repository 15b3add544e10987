"""PyTorch's tensors as images, and PyTorch as the array library that detects."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lowrank_dpm as dpm
from lowrank_dpm.backend import Backend
from lowrank_dpm.images import ImageError, as_image, image_size, read_as_shown, read_image
from lowrank_dpm.jobs.sources import SAMPLE
from lowrank_dpm.support.errors import InputError
from tests.engines import assert_same_detections
from tests.synthetic import planted_examples, random_image, random_model

torch = pytest.importorskip("torch", reason="needs PyTorch")

RGB = random_image(70, 96)
GREY = RGB[..., :1].repeat(3, axis=2)
PLANES = torch.from_numpy(RGB).permute(2, 0, 1).contiguous()
FORMS = {
    "channels first": (lambda t: t, RGB),
    "channels last": (lambda t: t.permute(1, 2, 0), RGB),
    "0..1": (lambda t: t / 255, RGB),
    "float16": (lambda t: (t / 255).half(), RGB),
    "bfloat16": (lambda t: t.bfloat16(), RGB),
    "a leaf that needs gradients": (lambda t: (t / 255).requires_grad_(), RGB),
    "a network's output": (lambda t: t.double().requires_grad_() / 255, RGB),
    "uint16": (lambda t: (t.int() * 257).to(torch.uint16), RGB),
    "opaque": (lambda t: torch.cat([t, torch.full_like(t[:1], 255)]) / 255, RGB),
    "one channel": (lambda t: t[:1], GREY),
    "two axes": (lambda t: t[0] / 255, GREY),
    "expanded": (lambda t: t[0].expand(3, -1, -1), GREY),
}


@pytest.fixture(params=["cpu", "gpu_tensor"])
def planes(request, monkeypatch):
    """Without a GPU, a tensor that denies being on the CPU takes the path of one that is on it."""
    if request.param == "gpu_tensor":
        if torch.cuda.is_available():
            return PLANES.cuda()
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    return PLANES


@pytest.fixture(scope="module")
def detector():
    return dpm.Detector(random_model(), threshold=-1.1, threads=2)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_the_plain_image(detector, planes, form):
    make, plain = FORMS[form]
    tensor = make(planes)
    assert image_size(tensor) == (70, 96)
    assert_array_equal(read_image(tensor), plain)
    assert_array_equal(read_as_shown(tensor), plain)
    expected = detector.detect(plain)
    assert len(expected)
    assert_same_detections(detector.detect(tensor), expected)
    assert torch.equal(tensor, make(planes))


def test_only_a_tensor_on_the_cpu_becomes_numpy(planes):
    assert isinstance(as_image(planes / 255), np.ndarray if planes.is_cpu else torch.Tensor)


@pytest.mark.parametrize("name", ["face", "pedestrian"])
def test_the_bundled_models_with_their_variants_and_stages(planes, name):
    photo, detector = read_image(SAMPLE), dpm.Detector(name).at_floor()
    for image in (photo, photo[..., :1].repeat(3, axis=2)):
        tensor = torch.from_numpy(image).to(planes.device).permute(2, 0, 1) / 255
        assert_same_detections(detector.detect(tensor), detector.detect(image))
    assert detector.pyramid(tensor).scales == detector.pyramid(image).scales


def test_a_batch_is_several_images_and_three_planes_are_one(detector, planes):
    batch = torch.stack([planes, planes.flip(2)]) / 255
    for found, plain in zip(detector.detect_many(batch), (RGB, RGB[:, ::-1]), strict=True):
        assert_same_detections(found, detector.detect(plain))
    with pytest.raises(InputError, match=r"\(3, 70, 96\) is one"):
        detector.detect_many(planes)
    with pytest.raises(InputError, match="for one, use"):
        dpm.Dataset(planes, [[]] * 3)
    assert dpm.Dataset(batch, [[], []])[1].image_size == (96, 70)


@pytest.mark.parametrize(
    ("make", "mend"),
    [
        (lambda t: (t / 255 - 0.45) / 0.22, "undo any normalising"),
        (lambda t: t[None], "detect_many"),
        (lambda t: t[:, :0], "empty"),
        (lambda t: t.flatten(), "encoded file as bytes"),
        (lambda t: t.cfloat(), "uint8"),
    ],
)
def test_a_bad_tensor_is_described_as_it_was_given(planes, make, mend):
    tensor = make(planes)
    given = re.escape(f"shape {tuple(tensor.shape)} and dtype {tensor.dtype}")
    with pytest.raises(ImageError, match=f"{given}.*{mend}"):
        read_image(tensor)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The image decoding:DeprecationWarning")
def test_what_torchvision_decodes(tmp_path):
    torchvision = pytest.importorskip("torchvision", reason="needs torchvision")
    from torchvision import tv_tensors

    deep = RGB[..., 0] * np.uint16(257)
    for pixels in (RGB, RGB[..., 0], np.dstack([RGB, RGB[::-1, :, 0]]), deep):
        Image.fromarray(pixels).save(path := tmp_path / "image.png")
        decoded = torchvision.io.decode_image(path)
        for tensor in (decoded, tv_tensors.Image(decoded)):
            assert_array_equal(read_image(tensor), read_image(path))


@pytest.mark.slow
@pytest.mark.parametrize("search", ["exact", "auto"])
def test_pytorch_as_the_backend(search):
    tensor = torch.from_numpy(read_image(SAMPLE)).permute(2, 0, 1) / 255
    ours, usual = (
        dpm.Detector("face", backend, search, min_size=100) for backend in (Backend(torch), "numpy")
    )
    expected = usual.detect(SAMPLE)
    assert len(expected)
    assert_same_detections(pickle.loads(pickle.dumps(ours)).detect(tensor), expected, 1e-3)


def test_its_features_are_tensors():
    features = dpm.hog(PLANES, backend=Backend(torch))
    assert isinstance(features, torch.Tensor)
    assert_allclose(features, dpm.hog(RGB), atol=1e-5)


def test_it_computes_on_the_default_device_wherever_the_image_is():
    image = PLANES.permute(1, 2, 0)
    with torch.device("meta"):
        assert Backend(torch).halved(image).is_meta


def test_it_learns_and_applies_a_low_rank_filter():
    examples, labels = map(torch.from_numpy, planted_examples(200))
    examples.requires_grad_()
    ours, usual = (
        dpm.learn_low_rank_filter(examples, labels, mu=0.02, backend=backend)
        for backend in (Backend(torch), "numpy")
    )
    assert ours.history[-1] == pytest.approx(usual.history[-1], rel=1e-3)
    dpm.apply_low_rank_filter(examples[0], ours).sum().backward()
    assert_allclose(examples.grad[0], ours.filter, atol=1e-5)
