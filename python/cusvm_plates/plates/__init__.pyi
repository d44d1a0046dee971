from ._align import Aligner
from ._catalogue import CATALOGUE, PLATE_TYPES, get_v1_catalogue, is_plate, read_catalogue
from ._classify import Projection, Sketch, WindowClassifier
from ._drawing import (
    BLUE,
    GREEN,
    LOW_CONFIDENCE_THRESHOLD,
    annotate_image,
    crop_plate,
    draw_character_images,
    draw_contact_sheet,
    draw_explanation,
    draw_label_above,
    draw_outlines,
    resize_to_fit,
)
from ._evaluation import Evaluation, evaluate_reader
from ._geometry import compute_quad_widths, find_nms_suppressed, make_rectangles
from ._image_batch import Descriptor, ImageBatch
from ._kinds import Catalogue, Family, Kind, Layout, clean_text
from ._locate import Locator
from ._model import DEFAULT_MODEL_PATH, PlateModel, get_default_model, load_model
from ._reader import (
    DEFAULT_THRESHOLD,
    PIPELINES,
    Explanation,
    PlateReader,
    ReadResult,
    parallel_map,
)
from ._results import Character, Plate, to_image_record
from .render.augmentation import paste_plate
from .render.glyphs import DEFAULT_FONT_PATH, Glyphs, get_packaged_glyphs
from .render.plate_image import draw_plate
from .render.scenes import draw_car, generate_photo, resolve_plate_spec
from .training.datasets import (
    Labelled,
    is_character_directory,
    load_character_images,
    load_labelled_images,
)
from .training.samples import TrainingContext
from .training.trainer import Trainer
from .training.tuning import (
    TUNING_RANGES,
    CharacterClassifiers,
    TuningWindows,
    read_settings,
    write_settings,
)

__all__ = [
    "BLUE",
    "CATALOGUE",
    "DEFAULT_FONT_PATH",
    "DEFAULT_MODEL_PATH",
    "DEFAULT_THRESHOLD",
    "GREEN",
    "LOW_CONFIDENCE_THRESHOLD",
    "PIPELINES",
    "PLATE_TYPES",
    "TUNING_RANGES",
    "Aligner",
    "Catalogue",
    "Character",
    "CharacterClassifiers",
    "Descriptor",
    "Evaluation",
    "Explanation",
    "Family",
    "Glyphs",
    "ImageBatch",
    "Kind",
    "Labelled",
    "Layout",
    "Locator",
    "Plate",
    "PlateModel",
    "PlateReader",
    "Projection",
    "ReadResult",
    "Sketch",
    "Trainer",
    "TrainingContext",
    "TuningWindows",
    "WindowClassifier",
    "annotate_image",
    "clean_text",
    "compute_quad_widths",
    "crop_plate",
    "draw_car",
    "draw_character_images",
    "draw_contact_sheet",
    "draw_explanation",
    "draw_label_above",
    "draw_outlines",
    "draw_plate",
    "evaluate_reader",
    "find_nms_suppressed",
    "generate_photo",
    "get_default_model",
    "get_packaged_glyphs",
    "get_v1_catalogue",
    "is_character_directory",
    "is_plate",
    "load_character_images",
    "load_labelled_images",
    "load_model",
    "make_rectangles",
    "parallel_map",
    "paste_plate",
    "read_catalogue",
    "read_settings",
    "resize_to_fit",
    "resolve_plate_spec",
    "to_image_record",
    "write_settings",
]
