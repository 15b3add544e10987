"""Each stage as a deliberately plain float64 loop, which shares no code with the library."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from lowrank_dpm.stages.refiner import CROP

DIRECTIONS = [
    (round(math.cos(angle), 4), round(math.sin(angle), 4))
    for angle in (math.radians(degrees) for degrees in range(0, 180, 20))
]


def half_up(value):
    return math.floor(value + 0.5)


def _shrink(image, count):
    """Box averaging along the first axis, with voc-release's order of operations."""
    output = np.zeros((count, *image.shape[1:]))
    weight, length = count / len(image), len(image) / count
    for index in range(count):
        start = index * length
        first, last = math.ceil(start), math.floor(start + length)
        if first - start > 1e-3:
            output[index] += (first - start) * weight * image[first - 1]
        for source in range(first, last):
            output[index] += weight * image[source]
        if start + length - last > 1e-3:
            output[index] += (start + length - last) * weight * image[last]
    return output


def _enlarge(image, count):
    output = np.zeros((count, *image.shape[1:]))
    for index in range(count):
        position = min(max((index + 0.5) * len(image) / count - 0.5, 0), len(image) - 1)
        below, above, share = math.floor(position), math.ceil(position), position % 1
        output[index] = (1 - share) * image[below] + share * image[above]
    return output


def resize(image, rows, columns):
    for count in (rows, columns):
        image = (_enlarge if count > len(image) else _shrink)(image, count).swapaxes(0, 1)
    return image


def orientation(dx, dy):
    best, chosen = 0, 0
    for index, (cos, sin) in enumerate(DIRECTIONS):
        dot = cos * dx + sin * dy
        if abs(dot) > best:
            best, chosen = abs(dot), index + 9 * (dot < 0)
    return chosen


def histograms(image, cell):
    height, width = image.shape[:2]
    rows, columns = half_up(height / cell), half_up(width / cell)
    pixels, votes = image.tolist(), np.zeros((rows, columns, 18))
    for y, x in product(range(1, rows * cell - 1), range(1, columns * cell - 1)):
        v, u = min(y, height - 2), min(x, width - 2)
        gradients = [
            (pixels[v][u + 1][c] - pixels[v][u - 1][c], pixels[v + 1][u][c] - pixels[v - 1][u][c])
            for c in range(3)
        ]
        dx, dy = max(gradients, key=lambda d: d[0] ** 2 + d[1] ** 2)
        direction = orientation(dx, dy)
        row, column = (y + 0.5) / cell - 0.5, (x + 0.5) / cell - 0.5
        top, left = math.floor(row), math.floor(column)
        for r, c in product((top, top + 1), (left, left + 1)):
            if 0 <= r < rows and 0 <= c < columns:
                share = (1 - abs(row - r)) * (1 - abs(column - c))
                votes[r, c, direction] += share * math.hypot(dx, dy)
    return votes


def hog(image, cell):
    rows, columns = (max(half_up(side / cell) - 2, 0) for side in image.shape[:2])
    features = np.zeros((rows, columns, 32))
    if features.size == 0:
        return features
    signed = histograms(image, cell)
    unsigned = signed[..., :9] + signed[..., 9:]
    for y, x in product(range(1, rows + 1), range(1, columns + 1)):
        output = features[y - 1, x - 1]
        for block, (top, left) in enumerate([(y, x), (y - 1, x), (y, x - 1), (y - 1, x - 1)]):
            norm = math.sqrt((unsigned[top : top + 2, left : left + 2] ** 2).sum() + 1e-4)
            capped = np.minimum(signed[y, x] / norm, 0.2)
            output[:18] += capped / 2
            output[18:27] += np.minimum(unsigned[y, x] / norm, 0.2) / 2
            output[27 + block] = 0.2357 * capped.sum()
    return features


def padded(features, padding):
    """A level as voc-release stores it."""
    rows, columns = padding[0] + 1, padding[1] + 1
    level = np.zeros((features.shape[0] + 2 * rows, features.shape[1] + 2 * columns, 32))
    level[..., 31] = 1
    level[rows:-rows, columns:-columns] = features
    return level


def responses(level, weights):
    """For each (y, x) at which the filter fits, its dot product with the window there."""
    height, width = weights.shape[:2]
    return {
        (y, x): np.vdot(level[y : y + height, x : x + width], weights)
        for y in range(level.shape[0] - height + 1)
        for x in range(level.shape[1] - width + 1)
    }


def deformation_cost(deformation, anchored, place):
    (yy, y), (xx, x) = deformation
    dy, dx = anchored[0] - place[0], anchored[1] - place[1]
    return yy * dy * dy + y * dy + xx * dx * dx + x * dx


def _best_placement(scores, deformation, anchored, limit):
    places = scores
    if limit is not None:
        places = product(*(range(at - limit, at + limit + 1) for at in anchored))
    offers = [
        (scores[place] - deformation_cost(deformation, anchored, place), place)
        for place in places
        if place in scores
    ]
    return max(offers, key=lambda offer: offer[0], default=(-math.inf, None))


def search(model, component, coarse, fine):
    """{root cell: (score without the scale prior, part cells)}, all on padded levels."""
    parts = [responses(fine, weights) for weights in component.parts]
    # Every response map is extended to the size of the smallest filter's.
    smallest = np.min([model.part_shape, *(c.window for c in model.components)], axis=0)
    map_rows, map_columns = fine.shape[:2] - smallest + 1
    found = {}
    for (y, x), score in responses(coarse, component.root).items():
        places = []
        for scores, (down, right), deformation in zip(
            parts, component.anchors.tolist(), component.deformations.tolist(), strict=True
        ):
            anchored = 2 * y + down - model.padding[0], 2 * x + right - model.padding[1]
            term, place = _best_placement(scores, deformation, anchored, model.max_displacement)
            score += (
                term
                if 0 <= anchored[0] < map_rows and 0 <= anchored[1] < map_columns
                else -math.inf
            )
            places.append(place)
        if score > -math.inf:
            found[y, x] = score + component.bias, places
    return found


def nms(boxes, overlap):
    def covers(better, box):
        width = min(better[2], box[2]) - max(better[0], box[0])
        height = min(better[3], box[3]) - max(better[1], box[1])
        area = (box[2] - box[0]) * (box[3] - box[1])
        return width > 0 and height > 0 and width * height > overlap * area

    kept = []
    for index, box in enumerate(boxes):
        if not any(covers(boxes[better], box) for better in kept):
            kept.append(index)
    return kept


def box_iou(one, other):
    width = max(min(one[2], other[2]) - max(one[0], other[0]), 0)
    common = width * max(min(one[3], other[3]) - max(one[1], other[1]), 0)
    return common / (sum((b[2] - b[0]) * (b[3] - b[1]) for b in (one, other)) - common)


def lowest_score(context, threshold):
    """What the greatest gain would raise to the threshold."""
    return threshold if context is None else -1.1 + (threshold + 1.1) / context.most_gain


def refined_box(box, image, model, hog):
    cells = hog(CROP.around(image, np.array(box)), features=model.features).ravel()
    moved = []
    for side, (*weights, constant) in enumerate(model.box_refiner.tolist()):
        move = min(max(float(np.dot(weights, cells)) + constant, -0.3), 0.3)
        at = box[side] + move * (box[2 + side % 2] - box[side % 2])
        moved.append(min(max(at, 0), image.shape[1 - side % 2]))
    return moved if moved[2] - moved[0] >= 1 and moved[3] - moved[1] >= 1 else box


def score_in_context(score, box, best_scores, models, context, image_shape):
    inputs = []
    for label in context.labels:
        baseline = next(each.context.baseline for each in models if each.label == label)
        ratio = (max(best_scores.get(label, baseline), baseline) + 1.1) / (baseline + 1.1)
        inputs.append(math.tanh(math.log(ratio)))
    x1, y1, x2, y2 = (at / image_shape[1 - side % 2] for side, at in enumerate(box))
    size = math.sqrt((x2 - x1) * (y2 - y1))
    place = [y1 + y2 - 1, 2 * y2 - 1, abs(x1 + x2 - 1), 2 * size - 1]
    gain = math.exp(np.dot([*inputs, *place, *(each**2 for each in place), 1], context.weights))
    return -1.1 + min(max(gain, context.least_gain), context.most_gain) * (score + 1.1)


def after_stages(found, image, models, overlap, hog):
    """The box refiner, context rescoring and rivals, one detection at a time."""
    boxes, scores = found.boxes.tolist(), found.scores.tolist()
    owners, rows = [models[index] for index in found.class_ids], []
    for model in models:
        own = [row for row in range(len(found)) if owners[row] is model]
        if model.box_refiner is not None:
            for row in own:
                boxes[row] = refined_box(boxes[row], image, model, hog)
            own = [own[index] for index in nms([boxes[row] for row in own], overlap)]
        rows += own

    best = {owners[row].label: scores[row] for row in sorted(rows, key=scores.__getitem__)}
    for row in rows:
        if context := owners[row].context:
            scores[row] = score_in_context(
                scores[row], boxes[row], best, models, context, image.shape
            )

    kept = []
    for row in sorted(rows, key=lambda row: -scores[row]):
        if not any(
            owners[other].label in owners[row].rivals
            and scores[other] > owners[other].operating_point
            and box_iou(boxes[row], boxes[other]) >= 0.5
            for other in kept
        ):
            kept.append(row)
    return replace(found, boxes=np.float32(boxes), scores=np.float32(scores))[kept]
