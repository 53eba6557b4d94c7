"""Scoring as anyone would first write it, a mask per class and a pass per metric: oracle and baseline."""

import numpy as np


def depth_scores(truth_m, depth_m, max_depth_m=80.0):
    valid = truth_m > 0
    truth = np.clip(truth_m[valid], 0, max_depth_m)
    depth = np.clip(depth_m[valid], 0.001, max_depth_m)
    worst = np.maximum(truth / depth, depth / truth)
    far = truth > 1
    return {
        "abs_rel": np.mean(np.abs(truth - depth) / truth),
        "sq_rel": np.mean((truth - depth) ** 2 / truth),
        "rmse": np.sqrt(np.mean((truth - depth) ** 2)),
        "rmse_log": np.sqrt(np.mean((np.log(truth[far]) - np.log(depth[far])) ** 2)),
        **{f"delta{power}_pct": 100 * np.mean(worst < 1.25**power) for power in (1, 2, 3)},
    }


def subset_scores(truth_m, depth_m, subset, max_depth_m=80.0):
    """AbsRel, pixels and the percentage put too far, or None for an empty subset."""
    mask = subset & (truth_m > 0)
    if not mask.any():
        return None
    truth = np.clip(truth_m[mask], 0, max_depth_m)
    depth = np.clip(depth_m[mask], 0.001, max_depth_m)
    return np.mean(np.abs(truth - depth) / truth), int(mask.sum()), 100 * np.mean(depth > 1.25 * truth)


def overlaps(true_labels, labels, classes):
    """The intersection and union of each class."""
    known = true_labels != 255
    return [
        (np.sum((true_labels == c) & (labels == c)), np.sum(((true_labels == c) | (labels == c)) & known))
        for c in range(classes)
    ]
