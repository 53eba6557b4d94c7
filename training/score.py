"""Score weights on synthetic flights that training never saw: python -m training.score --help"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from cosem_bench.data.frames import Dataset
from cosem_bench.data.prefetch import read_frames
from cosem_bench.data.synthetic import CLASS_NAMES, synthetic_dataset
from cosem_bench.formats.scores import Accuracy
from cosem_bench.metrics import Scorer
from cosem_bench.model.config import PREVIOUS_DEPTH_FLOOR_M
from cosem_bench.runtime.pipeline import Output, Pipeline
from cosem_bench.workflows.evaluate import data_info, score_pipeline
from cosem_bench.workflows.recipe import DEMO_WEIGHTS

FIRST_SEED = 400  # apart from the training's, the calibration's and the check's


def unseen_flights(flights: int, frames: int, side_px: int = 256) -> Dataset:
    return synthetic_dataset(range(FIRST_SEED, FIRST_SEED + flights), frames, (side_px, side_px))


def score_weights(
    weights: Path, dataset: Dataset, exit_level: int = 1, floor_m: float = PREVIOUS_DEPTH_FLOOR_M
) -> Accuracy | None:
    size = dataset.scoring_size
    with Pipeline(weights, size=size, exit_level=exit_level, previous_depth_floor_m=floor_m) as pipeline:
        return score_pipeline(pipeline, dataset, CLASS_NAMES)


def score_best_constant(dataset: Dataset) -> tuple[float, Accuracy | None]:
    """The one depth with the least AbsRel on the frames that have moved, and its scores there."""
    frames = [f for f in read_frames(dataset) if f.translation_m is not None and f.translation_m.any()]
    true_m = np.sort(np.array([frame.depth_m for frame in frames]).clip(max=dataset.max_depth_m), axis=None)
    weight = np.cumsum(1 / true_m, dtype=np.float64)  # AbsRel is least at the median weighted by 1 / truth
    best_m = float(true_m[np.searchsorted(weight, weight[-1] / 2)])
    constant = Output(np.full(dataset.scoring_size[::-1], best_m, np.float32), None, None, depth_valid=True)
    scorer = Scorer(data_info(dataset))
    for frame in frames:
        scorer.add(frame, constant)
    return best_m, scorer.accuracy()


def score(
    weights: Path = DEMO_WEIGHTS,
    side: Annotated[int, typer.Option(help="Width and height in pixels.")] = 256,
    exit_level: int = 1,
    flights: Annotated[int, typer.Option(min=1)] = 10,
    frames: Annotated[int, typer.Option(min=2, help="In each flight.")] = 16,
) -> None:
    """Print the scores with and without the previous-depth floor, and those of the best constant depth."""
    dataset = unseen_flights(flights, frames, side)
    best_m, constant = score_best_constant(dataset)
    rows = {
        f"Floor of {PREVIOUS_DEPTH_FLOOR_M} m": score_weights(weights, dataset, exit_level),
        "No floor": score_weights(weights, dataset, exit_level, floor_m=0),
        f"Constant {best_m:.2f} m": constant,
    }
    shown = {"abs_rel", "delta1_pct", "miou", "iou_by_class", "abs_rel_by_class"}
    for name, accuracy in rows.items():
        print(f"{name}: {accuracy and accuracy.model_dump_json(include=shown, exclude_none=True, indent=2)}")


if __name__ == "__main__":
    typer.run(score)
