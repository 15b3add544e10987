"""Loading a data set from its folder or annotation file."""

import os
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from lowrank_dpm.datasets.catalog import Catalog, Entry
from lowrank_dpm.datasets.dataset import Dataset
from lowrank_dpm.datasets.folders import files_in, listing_once
from lowrank_dpm.datasets.placement import place_on_images
from lowrank_dpm.datasets.recognition import find_catalog, recognise
from lowrank_dpm.datasets.sample import Sample
from lowrank_dpm.datasets.splits import WHOLE, are_parts, choose_splits
from lowrank_dpm.images import IMAGE_SUFFIXES
from lowrank_dpm.support.errors import InputError

# A folder with more images than this is one of images, whatever lies in its subfolders.
_MOST_STRAY_IMAGES = 10
_MOST_NAMED_SPLITS = 10


@listing_once()
def load_dataset(
    path: str | PathLike[str],
    split: str | Sequence[str] | None = None,
    *,
    prefer: Sequence[str] = (),
) -> Dataset:
    """Read annotations as the usual labelling tools and benchmarks write them.

    Each image's header is checked now; its pixels are read when they are needed.

    Text may be UTF-8, UTF-16 or UTF-32, and XML may be in the encoding that it declares. Labels
    that differ only in white space, or in how accents are encoded, are one. Subfolders whose names
    suggest no split, such as `monday`, are loaded together unless one is named. The data may lie up
    to eight folders below `path`.

    An image's stated path is first tried as it stands, from the annotation file's folder and from
    folders such as `images/val`. Otherwise it means the image whose path has the longest ending in
    common with it, so it may be a URL, differ in letter case, lack its suffix or have the prefix of
    a Label Studio upload. Annotations with no images beside them lead to the other folders within
    `path`, except those of other splits or with annotations of their own. A file that annotates one
    image belongs first of all to the image of its own name. An ambiguous path is an error.

    Some tools show an image with an EXIF rotation upright, and some as it is stored. Its boxes are
    placed in the only way that they fit, or by the size that its annotation states, or as the other
    images agree. Failing those, a notice names it, and it is taken as stored for imglab, FDDB,
    WIDER FACE, AFW and PASCAL 1.00, and as upright for the rest. Label Studio's boxes, and any that
    are shares of the image's size, are on the upright image.

    Some formats have rules of their own:

    - YOLO: a line may hold a box, a polygon or an oriented box, followed by keypoints, a confidence
      or a track number. `kpt_shape` in the YAML file tells of keypoints; without it, all the lines
      of a split are judged together. DOTA's lines are read too, with their difficult flag. Class
      names come from the YAML file, or from a list such as `classes.txt`, `obj.names` or
      `_darknet.labels` in the data or one folder above; otherwise they are the numbers.
    - CSV: columns may come in any order and letter case. The image may also be headed `image`,
      `path` or `image_id`, and the label `class`, `category` or `name`. The box may be `xmin, ymin,
      xmax, ymax`; `left, top, right, bottom`; `x, y, width, height`; `bbox_x` and so on; one
      `bbox`; or `x_center, y_center, width, height`. Numbers that are all under 1.5 are shares of
      the image's size. `split`, `difficult` and `iscrowd` are read. A table with no header may be
      `image, x1, y1, x2, y2, label`, or that of TensorFlow, makesense.ai or Google AutoML. One with
      a column `score` is read only if it is itself the `path`. Any usual separator and a decimal
      comma will do, and titles, units and totals are passed over.
    - CVAT and LabelMe: polygons with one label and one group are one object, and the flags
      `difficult` and `ignore` are read. LabelMe's `imageData` is not, so the images must exist.
    - Label Studio: a task gives its ground truth, or else its last annotation. Tasks that were
      skipped or never annotated are left out, and brush masks are refused.
    - VIA: the label is the only region attribute, or else the one called `label`, `class`,
      `category`, `type`, `object` or `name`. A polyline counts as an outline.
    - CreateML: `x` and `y` are a box's centre, in pixels or in shares of the image's size.
    - Hugging Face and Keras YOLO: class numbers are named as YOLO's are. For Hugging Face, a single
      `class_label` in `README.md` comes first, and each `bbox` is as in COCO.
    - OpenCV and PASCAL 1.00: the images in a list such as `bg.txt`, if the folder is given, or in a
      folder `neg` have no objects.
    - FDDB: each ellipse becomes a square from brow to chin, and its tilt is in `Sample.angles`.
    - WIDER FACE: `invalid` faces are ignored. RetinaFace's and SCRFD's lists are read too.
    - AFW: `new_annotations_AFW.mat`, the corrected boxes of Mathias et al., comes first. The
      original `anno.mat` needs the `afw` extra if it is in the form of MATLAB 7.3.
    - Caltech: of a `.vbb` file every 30th frame is taken, and sets 0 to 5 are `train`. "bbGt" files
      are read too. The frames must be images named like `set06_V000_I00029.jpg`. `people`,
      `person?` and `ignore` are ignored people, and `person-fa` is dropped.

    Args:
        path: The data's folder or annotation file, which tells the format.
        split: A name, or several such as "train,val" or "1-8". Not needed if there is just one.
        prefer: The splits to try in turn if `split` is None, such as `TRAINING_SPLITS`.

    Raises:
        InputError: The format or split is unknown, or a file is broken or contradicts its image.
        FileNotFoundError: The path or some images are missing.
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"load_dataset takes one folder or file, not a {type(path).__name__}")
    path = Path(os.path.realpath(path))
    catalog = find_catalog(path)
    names = list(catalog.splits)
    if split is not None or not (catalog.by_folder and are_parts(names)):
        wanted = None if split is None else ",".join(_listed(split))
        names = choose_splits(path, names, wanted, _listed(prefer))
    return read_splits(path, catalog, names)


def read_splits(path: Path, catalog: Catalog, names: Sequence[str]) -> Dataset:
    """Some splits of the catalog that was found at this path."""
    entries = catalog.read(names, path)
    shown = ",".join(names if len(names) <= _MOST_NAMED_SPLITS else [names[0], "...", names[-1]])
    details = catalog.format if names == [WHOLE] else f"{catalog.format}, split {shown}"
    if not entries:
        raise InputError(f"{path} ({details}) lists no annotated images")
    entries = distinct_entries(entries)
    declared = frozenset().union(*{entry.declared for entry in entries})
    # The source goes into model files, which should not tell where their maker keeps things.
    return Dataset.from_samples(place_on_images(entries), f"{path.name} ({details})", declared)


def distinct_entries(entries: Iterable[Entry]) -> list[Entry]:
    """Splits may overlap, as train and trainval do, and a list may name an image twice."""
    return list({(one.image, *(at[:2] for at in one.shapes)): one for one in entries}.values())


def as_dataset(
    data: Dataset | str | PathLike[str] | Iterable[Sample], prefer: Sequence[str]
) -> Dataset:
    """A data set, the one at a path, or one of the given samples."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | PathLike):
        return load_dataset(data, prefer=prefer)
    samples = list(data) if isinstance(data, Iterable) else [data]
    if not all(isinstance(sample, Sample) for sample in samples):
        raise InputError(
            f"data is a Dataset or a path, not {type(data).__name__}: use Dataset(images, boxes)"
        )
    return Dataset.from_samples(samples, "a list of samples")


@listing_once()
def is_dataset(path: str | PathLike[str]) -> bool:
    """Whether `path` holds annotations, sound or broken, and not just images."""
    path = Path(os.path.realpath(path))
    is_album = len(files_in(path, IMAGE_SUFFIXES)) > _MOST_STRAY_IMAGES
    try:
        return recognise(path, look_below=not is_album) is not None
    except InputError:
        return True


def _listed(names: object) -> list[str]:
    if isinstance(names, Iterable) and not isinstance(names, str):
        return list(map(str, names))
    return [str(names)]
