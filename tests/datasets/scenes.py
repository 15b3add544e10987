"""One scene with a cat and a dog, as each tool exports it."""

import csv
import io
import json

from PIL import Image

from lowrank_dpm.datasets import load_dataset

SIZE = WIDTH, HEIGHT = 200, 100
CAT, DOG = (20, 10, 60, 50), (100, 40, 180, 90)
PETS = [("cat", CAT), ("dog", DOG)]
IMAGE = object()


def write(root, files):
    """Write text, bytes, JSON documents and, for `IMAGE`, a black image."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is IMAGE:
            Image.new("L", SIZE).save(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            text = content if isinstance(content, str) else json.dumps(content)
            path.write_bytes(text.encode())
    return root


def objects_of(sample):
    boxes = map(tuple, sample.boxes.round(6).tolist())
    return list(zip(sample.labels.tolist(), boxes, strict=True))


def loaded(root, path="", split=None):
    """The labels and boxes of each image, under its path from `root`."""
    data = load_dataset(root / path, split)
    found = {sample.image.relative_to(root).as_posix(): objects_of(sample) for sample in data}
    assert len(found) == len(data)
    return found


def table(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


def sized(box):
    x1, y1, x2, y2 = box
    return [x1, y1, x2 - x1, y2 - y1]


def voc(objects=PETS, image="a.jpg"):
    body = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for label, (x1, y1, x2, y2) in objects
    )
    return f"<annotation><filename>{image}</filename>{body}</annotation>"


def coco(objects=PETS, image="a.jpg"):
    return {
        "images": [{"id": 1, "file_name": image, "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": 3, "name": "cat"}, {"id": 4, "name": "dog"}],
        "annotations": [
            {"image_id": 1, "category_id": 3 + (label == "dog"), "bbox": sized(box)}
            for label, box in objects
        ],
    }


def yolo(objects=PETS, tails=("", "")):
    return "".join(
        f"{int(label == 'dog')} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} "
        f"{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT} {tails[label == 'dog']}\n"
        for label, (x1, y1, x2, y2) in objects
    )


def cvat(objects=PETS, image="a.jpg"):
    body = "".join(
        f'<box label="{label}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
        for label, (x1, y1, x2, y2) in objects
    )
    return (
        f'<annotations><image name="{image}" width="200" height="100">{body}</image></annotations>'
    )


def labelme(objects=PETS, image="a.jpg"):
    shapes = [
        {"label": label, "points": [list(box[:2]), list(box[2:])], "shape_type": "rectangle"}
        for label, box in objects
    ]
    return {"shapes": shapes, "imagePath": image, "imageWidth": WIDTH, "imageHeight": HEIGHT}


def percent(box):
    x, y, width, height = sized(box)
    return {"x": x / 2, "y": y, "width": width / 2, "height": height}


def studio_task(values, image="a.jpg"):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    result = [size | {"from_name": "label", "value": value} for value in values]
    return {"data": {"image": image}, "annotations": [{"result": result}]}


def label_studio(objects=PETS, image="a.jpg"):
    return [
        studio_task([percent(box) | {"rectanglelabels": [label]} for label, box in objects], image)
    ]


def via_rectangle(box):
    return {"name": "rect"} | dict(zip(("x", "y", "width", "height"), sized(box), strict=True))


def via(objects=PETS, image="a.jpg"):
    regions = [
        {"shape_attributes": via_rectangle(box), "region_attributes": {"animal": label}}
        for label, box in objects
    ]
    return {f"{image}123": {"filename": image, "size": 123, "regions": regions}}


def via_3(objects=PETS, image="a.jpg"):
    return {
        "project": {"vid_list": ["5"]},
        "attribute": {"1": {"aname": "kind", "options": {"0": "cat", "1": "dog"}}},
        "file": {"2": {"fname": image}},
        "view": {"5": {"fid_list": [2]}},
        "metadata": {
            f"5_{index}": {
                "vid": "5",
                "xy": [2, *sized(box)],
                "av": {"1": str(int(label == "dog"))},
            }
            for index, (label, box) in enumerate(objects)
        },
    }


def createml(objects=PETS, image="a.jpg", keys=("image", "annotations")):
    def coordinates(x, y, width, height):
        return {"x": x + width / 2, "y": y + height / 2, "width": width, "height": height}

    shapes = [{"label": label, "coordinates": coordinates(*sized(box))} for label, box in objects]
    return [dict(zip(keys, (image, shapes), strict=True))]


def edge_boxes(objects=PETS):
    keys = "label", "x", "y", "width", "height"
    return [dict(zip(keys, (label, *sized(box)), strict=True)) for label, box in objects]


def edge_impulse(objects=PETS, image="a.jpg"):
    return {"type": "bounding-box-labels", "boundingBoxes": {image: edge_boxes(objects)}}


def hugging_face(objects=PETS, image="a.jpg"):
    columns = {"bbox": [sized(box) for _, box in objects], "category": [one for one, _ in objects]}
    return {"file_name": image, "objects": columns}


def kitti(objects=PETS, tail=" 1.5 1.6 3.9 -0.6 1.7 46.7 -1.59"):
    return "".join(f"{one} 0.00 0 -1.58 {' '.join(map(str, box))}{tail}\n" for one, box in objects)


def keras(objects=PETS, image="a.jpg"):
    return " ".join([image, *(",".join(map(str, [*box, label])) for label, box in objects)])


def tensorflow_rows(objects=PETS, image="a.jpg"):
    header = ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"]
    return [header, *([image, *SIZE, label, *box] for label, box in objects)]


def retinanet_rows(objects=PETS, image="a.jpg"):
    return [[image, *box, label] for label, box in objects]


def via_rows(objects=PETS, image="a.jpg"):
    header = ["#filename", "file_size", "region_shape_attributes", "region_attributes"]
    cells = [(json.dumps(via_rectangle(box)), json.dumps({"a": label})) for label, box in objects]
    return [header, *([image, 123, *pair] for pair in cells)]


def studio_rows(objects=PETS, image="a.jpg"):
    regions = [percent(box) | {"rectanglelabels": [label]} for label, box in objects]
    return [["annotation_id", "image", "label"], [1, image, json.dumps(regions)]]


def _as_table(rows):
    return lambda *scene, **options: table(rows(*scene, **options))


EXPORTS = {
    "voc": ("x.xml", voc),
    "coco": ("x.json", coco),
    "cvat": ("x.xml", cvat),
    "labelme": ("x.json", labelme),
    "label-studio": ("x.json", label_studio),
    "label-studio-csv": ("x.csv", _as_table(studio_rows)),
    "via": ("x.json", via),
    "via-3": ("x.json", via_3),
    "via-csv": ("x.csv", _as_table(via_rows)),
    "createml": ("x.json", createml),
    "edge-impulse": ("x.labels", edge_impulse),
    "hugging-face": ("x.jsonl", hugging_face),
    "tensorflow": ("x.csv", _as_table(tensorflow_rows)),
    "retinanet": ("x.csv", _as_table(retinanet_rows)),
}
"""The file's name and the writer of each format that states labels and an image's path."""
