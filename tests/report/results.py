"""Made-up results, whose figures the tests choose."""

import base64
import io

import numpy as np
from PIL import Image
from scipy.stats import binom

from cosem_bench.formats.manifest import ModelInfo
from cosem_bench.formats.result import (
    CameraFeed,
    Drift,
    EngineInfo,
    Environment,
    Latency,
    LayerTime,
    Memory,
    Percentile,
    Profile,
    Result,
    RunnerInfo,
    SensorSample,
    Telemetry,
    WorstFrame,
)
from cosem_bench.formats.scores import Accuracy, Bin, Check, DataInfo, FlightScore, Parity

CLASSES = ["wire", "tree", "ground"]


def latency_of(samples_ms):
    """Percentiles, with bounds from order statistics."""
    ordered, count = np.sort(samples_ms), len(samples_ms)

    def at(rank):
        return float(ordered[int(rank)]) if 0 <= rank < count else None

    def bounds(share):
        low, high, at_least, at_most = binom.ppf([0.025, 0.975, 0.05, 0.95], count, share)
        return Percentile(
            low_ms=at(low - 1), high_ms=at(high), at_least_ms=at(at_least - 1), at_most_ms=at(at_most)
        )

    p50, p90, p99 = np.percentile(ordered, [50, 90, 99])
    return Latency(
        mean_ms=ordered.mean(),
        p50_ms=p50,
        p90_ms=p90,
        p99_ms=p99,
        max_ms=ordered[-1],
        bounds={"p50": bounds(0.5), "p90": bounds(0.9), "p99": bounds(0.99)},
        samples_ms=list(samples_ms),
        started_s=list((np.cumsum(samples_ms) - samples_ms[0]) / 1000),
        parts_ms={"preprocess": 0.05 * p50, "compute": 0.9 * p50, "postprocess": 0.05 * p50},
        warmup_frames=10,
        settled=True,
        valid_depths_per_s=1000 / ordered.mean(),
    )


def accuracy_of(abs_rel=0.1, miou=0.7, wire=None, flights=6):
    depth = (
        {}
        if abs_rel is None
        else {
            "abs_rel": abs_rel,
            "sq_rel": 1.234567,
            "rmse": 7.654321,
            "rmse_log": 0.2468135,
            "delta1_pct": 88.12345,
            "delta2_pct": 95.54321,
            "delta3_pct": 98.76543,
            "abs_rel_by_class": {
                "wire": wire or 1.5 * abs_rel,
                "tree": 1.2 * abs_rel,
                "ground": 0.9 * abs_rel,
            },
            "pixels_by_class": {"wire": 4321, "tree": 654321, "ground": 7654321},
            "too_far_pct_by_class": {"wire": min(100, 100 * (wire or abs_rel)), "tree": 4.0, "ground": 1.0},
        }
    )
    labels = {} if miou is None else {"miou": miou, "iou_by_class": dict.fromkeys(CLASSES, miou)}
    by_flight = [
        FlightScore(
            name=f"flight {n}",
            depth_frames=0 if abs_rel is None else 10,
            abs_rel=abs_rel and abs_rel * (1 + 0.1 * (n - (flights - 1) / 2)),
            intersection_px=miou and [round(100_000 * miou)] * 3,
            union_px=miou and [100_000] * 3,
        )
        for n in range(flights)
    ]
    return Accuracy(frames=60, by_flight=by_flight, **depth, **labels)


def parity_of(passed=True, precision="fp16", unchecked=()):
    difference = 0.002 if passed else 0.2
    checks = [
        Check(limit="depth_rel_diff", status="passed" if passed else "failed", bound=0.01, value=difference),
        Check(limit="class_agreement", class_name="tree", status="passed", bound=0.98, value=0.991),
        Check(limit="class_agreement", class_name="ground", status="passed", bound=0.98, value=0.999),
        *(Check(limit=limit, status="unchecked", bound=1) for limit in unchecked),
    ]
    return Parity(passed=passed, precision=precision, frames=12, depth_rel_diff=difference, checks=checks)


def result_of(
    name="fp16.plan",
    ms=20.0,
    abs_rel=0.1,
    miou=0.7,
    *,
    wire=None,
    frames=1000,
    seed=0,
    precision="fp16",
    size=(384, 384),
    exit_level=1,
    weights="a" * 64,
    classes=CLASSES,
    simulated=False,
    board="Orin Nano",
    mode="15W",
    data="flights",
    watts=None,
    throttled=None,
    **fields,
):
    samples_ms = ms * np.random.default_rng(seed).lognormal(0, 0.02, frames)
    model = ModelInfo(
        name="Co-SemDepth",
        weights_sha256=weights,
        size=size,
        exit_level=exit_level,
        full_size=(384, 384),
        class_names=classes,
    )
    runner = RunnerInfo(runtime="tensorrt", version="10.3", device="cuda", simulated=simulated)
    sensed = watts is not None or throttled is not None
    defaults = {
        "engine": EngineInfo(name=name, precision=precision, model=model, runner=runner),
        "environment": Environment(
            board=board, processor="Cortex-A78AE", cores=6, system="Linux", python="3.10", power_mode=mode
        ),
        "data": DataInfo(
            name=data,
            fingerprint=data.encode().hex(),
            flights=6,
            frames=66,
            scoring_size=(384, 384),
            max_depth_m=80,
            class_names=CLASSES,
            thin_first=CLASSES[:1],
        ),
        "latency": latency_of(samples_ms),
        "parity": parity_of(precision=precision),
        "accuracy": accuracy_of(abs_rel, miou, wire),
        "telemetry": Telemetry(
            source="sysfs", mean_power_w=watts, energy_per_frame_mj=watts and watts * ms, throttled=throttled
        )
        if sensed
        else None,
    }
    return Result(**{**defaults, **fields})


def picture(seed, side_px=192):
    """Blotches, which compress about as well as a landscape."""
    coarse = np.random.default_rng(seed).integers(0, 256, (side_px // 8, side_px // 8, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(coarse).resize((side_px, side_px), Image.Resampling.BICUBIC).save(
        file, "JPEG", quality=80
    )
    return base64.b64encode(file.getvalue()).decode()


def whole_result(name="fp16.plan", ms=20.0, *figures, seed=0, watts=11.5, **options):
    """One with every optional part."""
    result = result_of(name, ms, *figures, seed=seed, watts=watts, **options)
    random = np.random.default_rng(seed)
    result.latency.drift = Drift(first_ms=ms, last_ms=1.01 * ms, drifted=False)
    result.latency.cold_start_ms = 812
    result.memory = Memory(host_peak_mb=410, device_peak_mb=130)
    result.camera_feed = CameraFeed(
        fps=30, offered=1000, dropped=7, deadline_misses=3, age_ms=[ms], age_p50_ms=ms, age_p99_ms=1.4 * ms
    )
    result.telemetry.samples = [
        SensorSample(time_s=time_s, power_w=watts + random.normal(0, 0.2), temperature_c=45 + time_s**0.5)
        for time_s in np.arange(0, result.latency.started_s[-1], 0.1)
    ]
    stages_ms = {
        "encoder": 0.2 * ms,
        "depth1.refiner": 0.4 * ms,
        "depth1.sweep": 0.1 * ms,
        "semantic1.refiner": 0.3 * ms,
    }
    layers = [
        LayerTime(name=f"{stage}/Conv", stage=stage, time_ms=time_ms) for stage, time_ms in stages_ms.items()
    ]
    result.profile = Profile(frames=20, total_ms=ms, stages_ms=stages_ms, layers=layers)
    result.accuracy.by_range_m = [
        Bin(low=0, high=10, abs_rel=0.05, count=999),
        Bin(low=10, abs_rel=0.2, count=5),
    ]
    result.accuracy.by_baseline_m = [Bin(low=0.2, high=1, abs_rel=0.31, count=60)]
    result.accuracy.by_position = [Bin(low=1, high=4, abs_rel=0.41, count=18)]
    result.worst_frames = [
        WorstFrame(
            name=f"flight 0/{n:06}.png",
            measure="depth_rel_diff",
            value=0.01 / (n + 1),
            compared_with="reference",
            **{
                part: picture([seed, n, k])
                for k, part in enumerate(["image", "reference", "engine", "difference"])
            },
        )
        for n in range(3)
    ]
    return result
