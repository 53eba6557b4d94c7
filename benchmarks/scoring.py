"""Scoring one 1280x720 frame against the obvious NumPy recipe: a mask per class and a pass per metric.

Run from the repository's root: python -m benchmarks.scoring
"""

import time
from statistics import median
from types import SimpleNamespace

import numpy as np

from cosem_bench.data.synthetic import synthetic_dataset
from cosem_bench.metrics import Scorer
from cosem_bench.runtime.environment import describe_environment
from cosem_bench.workflows.evaluate import data_info
from tests.metrics import obvious

SIZE = (1280, 720)
ROUNDS = 30
TARGET = 3.0


def main() -> None:
    dataset = synthetic_dataset([0], 2, SIZE, hover=False)
    truth, other = (ref.load() for ref in dataset.flights[0].frames)
    # The next frame's truth is wrong along every edge, as a prediction is.
    noise = np.random.default_rng(0).lognormal(0, 0.15, SIZE[::-1]).astype(np.float32)
    guess = SimpleNamespace(depth_m=other.depth_m * noise, labels=other.labels, depth_valid=True)
    classes = len(dataset.class_names)
    scorer = Scorer(data_info(dataset), dataset.class_names)

    def recipe() -> dict[str, float]:
        for label in range(classes):
            obvious.subset_scores(truth.depth_m, guess.depth_m, truth.labels == label)
        obvious.overlaps(truth.labels, guess.labels, classes)
        return obvious.depth_scores(truth.depth_m, guess.depth_m)

    routes = {"recipe": recipe, "ours": lambda: scorer.add(truth, guess)}
    times_ms = {name: [] for name in routes}
    for _ in range(ROUNDS):
        for name, route in routes.items():
            start_s = time.perf_counter()
            route()
            times_ms[name].append((time.perf_counter() - start_s) * 1e3)
    accuracy = scorer.accuracy()
    for name, value in recipe().items():
        np.testing.assert_allclose(getattr(accuracy, name), value, rtol=1e-4, err_msg=name)

    recipe_ms, ours_ms = (median(times) for times in times_ms.values())
    print(f"{describe_environment(None).processor}; {classes} classes; medians of {ROUNDS} alternate rounds")
    print(f"obvious recipe {recipe_ms:.1f} ms, Scorer {ours_ms:.1f} ms")
    print(f"ratio {recipe_ms / ours_ms:.2f} (target {TARGET:g})")


if __name__ == "__main__":
    main()
