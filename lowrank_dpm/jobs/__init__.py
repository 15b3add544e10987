"""What people do with detections: hide them, cut them out, save them as labels, or review them."""

from lowrank_dpm.jobs.crops import crop_detections
from lowrank_dpm.jobs.hiding import blur_detections, blur_video
from lowrank_dpm.jobs.results.annotations import save_annotation, save_coco_dataset
from lowrank_dpm.jobs.review import draw_mistakes

__all__ = [
    "blur_detections",
    "blur_video",
    "crop_detections",
    "draw_mistakes",
    "save_annotation",
    "save_coco_dataset",
]
