"""A fast deformable part model object detector."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lowrank_dpm.backend import available_backends as available_backends
    from lowrank_dpm.calibration import calibrate as calibrate
    from lowrank_dpm.datasets import Dataset as Dataset
    from lowrank_dpm.datasets import load_dataset as load_dataset
    from lowrank_dpm.datasets.summary import summarise_dataset as summarise_dataset
    from lowrank_dpm.detector import Detector as Detector
    from lowrank_dpm.detector import hog as hog
    from lowrank_dpm.drawing import draw_detections as draw_detections
    from lowrank_dpm.drawing import draw_model as draw_model
    from lowrank_dpm.engine import Detections as Detections
    from lowrank_dpm.evaluation import evaluate as evaluate
    from lowrank_dpm.jobs.crops import crop_detections as crop_detections
    from lowrank_dpm.jobs.detecting import detect_files as detect_files
    from lowrank_dpm.jobs.hiding import blur_detections as blur_detections
    from lowrank_dpm.jobs.hiding import blur_video as blur_video
    from lowrank_dpm.jobs.models import convert_model as convert_model
    from lowrank_dpm.jobs.models import train_to_file as train_to_file
    from lowrank_dpm.jobs.results.annotations import save_annotation as save_annotation
    from lowrank_dpm.jobs.results.annotations import save_coco_dataset as save_coco_dataset
    from lowrank_dpm.jobs.review import draw_mistakes as draw_mistakes
    from lowrank_dpm.jobs.review import save_mistakes as save_mistakes
    from lowrank_dpm.model import Model as Model
    from lowrank_dpm.model import ModelSet as ModelSet
    from lowrank_dpm.model.loading import load_model as load_model
    from lowrank_dpm.model.loading import load_models as load_models
    from lowrank_dpm.training import train as train
    from lowrank_dpm.training import train_many as train_many

__version__ = "0.1.0"

# Names are imported on first use, so that `lowrank-dpm --help` does not wait for NumPy.
_HOMES = {
    "Dataset": "datasets",
    "Detections": "engine",
    "Detector": "detector",
    "Model": "model",
    "ModelSet": "model",
    "available_backends": "backend",
    "draw_detections": "drawing",
    "draw_model": "drawing",
    "calibrate": "calibration",
    "evaluate": "evaluation",
    "hog": "detector",
    "load_dataset": "datasets",
    "load_model": "model.loading",
    "load_models": "model.loading",
    "blur_detections": "jobs.hiding",
    "blur_video": "jobs.hiding",
    "crop_detections": "jobs.crops",
    "draw_mistakes": "jobs.review",
    "save_annotation": "jobs.results.annotations",
    "save_coco_dataset": "jobs.results.annotations",
    "detect_files": "jobs.detecting",
    "convert_model": "jobs.models",
    "train_to_file": "jobs.models",
    "save_mistakes": "jobs.review",
    "summarise_dataset": "datasets.summary",
    "train": "training",
    "train_many": "training",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
