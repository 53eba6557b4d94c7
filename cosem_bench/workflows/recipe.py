"""What an export is made from: the options, checked, and the weights and flights that they name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, cast, get_args

from cosem_bench.data.frames import Dataset
from cosem_bench.data.sampling import calibration_and_check, sample
from cosem_bench.data.synthetic import demo_datasets
from cosem_bench.errors import InputError, require
from cosem_bench.formats.manifest import DEFAULT_MIN_BASELINE_M, ModelInfo
from cosem_bench.formats.record import Precision
from cosem_bench.model.config import check_size, check_variant
from cosem_bench.runtime.pipeline import check_min_baseline
from cosem_bench.workflows.fit import check_orientation, name_classes

if TYPE_CHECKING:
    from cosem_bench.model.network import CoSemDepth

DEMO_WEIGHTS = Path(str(files("cosem_bench.model") / "demo.safetensors"))
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

CHECK_FRAMES = 144
MAX_CHECK_FRAMES = 10_000
_CHECK_STRETCH = 36  # long enough for an unstable loop to show
_CALIBRATION_FRAMES, _CALIBRATION_STRETCH = 48, 6  # many scenes matter more here than long ones


@dataclass(frozen=True)
class Options:
    """The options that `export` and `sweep` share. Without weights, the demo's are used."""

    weights: Path | None = None
    data: Path | None = None
    calibration_split: str | None = None
    split: str | None = None
    columns: Mapping[str, str] | None = None
    classes: Sequence[str] | None = None
    precisions: Sequence[str] = PRECISIONS
    full_size: tuple[int, int] | None = None
    check_frames: int = CHECK_FRAMES
    min_baseline_m: float = DEFAULT_MIN_BASELINE_M
    previous_depth_floor_m: float | None = None


@dataclass(frozen=True)
class Recipe:
    model: "CoSemDepth"
    full: ModelInfo  # the variant that others are measured against
    precisions: tuple[Precision, ...]
    calibration: Dataset | None  # only for INT8
    check: Dataset
    min_baseline_m: float
    notes: tuple[str, ...]

    def variant(self, size: tuple[int, int] | None, exit_level: int) -> ModelInfo:
        size = size or self.check.scoring_size
        check_variant(size, exit_level, self.model.architecture.levels)
        check_orientation(size, self.check.scoring_size)
        return self.full.model_copy(update={"size": size, "exit_level": exit_level})


def read_recipe(options: Options) -> Recipe:
    _check(options)
    for module, extra in (("torch", "export"), ("onnxscript", "export"), ("onnxruntime", "cpu")):
        require(module, extra)
    from cosem_bench.model.weights import load_model, weights_sha256

    model = load_model(options.weights or DEMO_WEIGHTS, options.previous_depth_floor_m)
    architecture, calibrate = model.architecture, "int8" in options.precisions
    if options.data is None:
        calibration, check = demo_datasets()
    else:
        calibration, check = calibration_and_check(
            options.data,
            options.calibration_split,
            options.split,
            columns=options.columns,
            need_motion=architecture.depth,
            calibrate=calibrate,
        )
    notes = list(check.notes)
    if options.weights is None:
        notes.append("These are the demo's weights. They show the tool and are not for flying.")
    given = options.classes or (None if options.weights else demo_datasets()[1].class_names)
    full_size = options.full_size or check.scoring_size
    return Recipe(
        model=model,
        full=ModelInfo(
            name=architecture.name,
            weights_sha256=weights_sha256(model),
            size=full_size,
            full_size=full_size,
            class_names=name_classes(architecture.classes, given, check, notes),
            previous_depth_floor_m=model.previous_depth_floor_m if architecture.depth else None,
        ),
        precisions=tuple(cast(Precision, name) for name in PRECISIONS if name in options.precisions),
        calibration=sample(calibration, _CALIBRATION_FRAMES, _CALIBRATION_STRETCH) if calibrate else None,
        check=sample(check, options.check_frames, max(_CHECK_STRETCH, options.check_frames // 4)),
        min_baseline_m=options.min_baseline_m,
        notes=tuple(notes),
    )


def _check(options: Options) -> None:
    if options.data is None and options.weights is not None:
        raise InputError(
            "Your weights need your flights: calibrating or checking them on the demo's scenes would prove "
            "nothing. Add --data."
        )
    if options.data is None and (options.split or options.calibration_split or options.columns):
        raise InputError(
            "--split, --calibration-split and --columns describe a dataset. Name it with --data."
        )
    if not options.precisions or set(options.precisions) - set(PRECISIONS):
        raise InputError(
            f"--precision is {','.join(options.precisions)!r}. Choose from {', '.join(PRECISIONS)}."
        )
    if not 2 <= options.check_frames <= MAX_CHECK_FRAMES:
        raise InputError(f"--check-frames is {options.check_frames}. Choose 2 to {MAX_CHECK_FRAMES}.")
    if options.full_size:  # a camera's own size may be over the limit, and without truth is never run
        check_size(options.full_size)
    check_min_baseline(options.min_baseline_m)
