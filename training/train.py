"""Train the demo weights on synthetic flights: python -m training.train --help"""

from collections import defaultdict
from pathlib import Path
from time import monotonic, process_time
from typing import Annotated, NamedTuple

import numpy as np
import torch
import typer

from cosem_bench.data.synthetic import CLASS_NAMES
from cosem_bench.model.config import Architecture
from cosem_bench.model.network import CoSemDepth
from cosem_bench.model.weights import save_model
from training.clips import Clip
from training.loss import next_frame_losses
from training.parameters import inherit, plain_model, trainable_model
from training.rounding import round_depth_refiners


class Stage(NamedTuple):
    """No level reads a finer one, so the cheap coarse levels learn first."""

    until: float  # share of the wall time
    exit_level: int


STAGES = (Stage(0.12, 3), Stage(0.32, 2), Stage(1.0, 1))
FRAMES_A_STEP = 2
LIVE_CLIPS = 12  # taken in turn, so that neighbouring steps see different scenes
LABELS_EVERY = 3  # frames: labels are learned much sooner than depth
MUON_RATE, ADAM_RATE, WEIGHT_DECAY = 0.006, 0.0015, 0.05
WARM_UP_STEPS = 20
REPORTS = 40


def train(
    out: Annotated[Path, typer.Option(help="Rewritten at each report.")] = Path("out/demo.safetensors"),
    minutes: Annotated[float, typer.Option(min=0, help="Wall time, which the schedule follows.")] = 30.0,
    threads: Annotated[int, typer.Option(min=1)] = 1,
    seed: int = 0,
) -> None:
    """Train Co-SemDepth from scratch on synthetic flights, and save it in FP16."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    model = trainable_model(Architecture(classes=len(CLASS_NAMES)))
    round_depth_refiners(model)
    optimisers = _optimisers(model)
    clips = [Clip.draw(rng) for _ in range(LIVE_CLIPS)]
    history: defaultdict[str, list[float]] = defaultdict(list)
    frames = reports = 0
    start_s = monotonic()

    def progress() -> float:
        return (monotonic() - start_s) / max(60 * minutes, 1e-9)

    for stage in STAGES:
        if stage is not STAGES[0]:
            inherit(model.depth, stage.exit_level)
            inherit(model.semantic, stage.exit_level)
        steps = 0
        while (done := progress()) < stage.until:
            for _ in range(FRAMES_A_STEP):
                clip = clips.pop(0)
                losses = next_frame_losses(model, clip, stage.exit_level, frames % LABELS_EVERY == 0)
                torch.stack(list(losses.values())).sum().backward()
                clips.append(Clip.draw(rng) if clip.ended else clip)
                frames += 1
                for name, loss in losses.items():
                    history[name].append(loss.item())
            steps += 1
            _step(model, optimisers, min(steps / WARM_UP_STEPS, 1 - done))
            if done * REPORTS >= reports + 1:
                reports += 1
                means = " ".join(f"{name} {np.mean(values):.4f}" for name, values in sorted(history.items()))
                print(f"{done:4.0%} {frames} frames, {process_time():.0f} s of CPU: {means}", flush=True)
                history.clear()
                save_model(plain_model(model), out, half=True)
    save_model(plain_model(model), out, half=True)
    print(f"Wrote {out} after {frames} frames and {process_time():.0f} s of CPU.")


def _optimisers(model: CoSemDepth) -> dict[torch.optim.Optimizer, float]:
    """Muon for hidden kernels and Adam for the rest, each with its highest learning rate."""
    last = f"convs.{len(model.architecture.refiner_widths)}."
    hidden = {name: x for name, x in model.named_parameters() if x.ndim == 2 and last not in name}
    rest = [x for name, x in model.named_parameters() if name not in hidden]
    return {
        torch.optim.Muon(hidden.values(), weight_decay=WEIGHT_DECAY, momentum=0.9): MUON_RATE,
        torch.optim.Adam(rest, betas=(0.9, 0.99)): ADAM_RATE,
    }


def _step(model: CoSemDepth, optimisers: dict[torch.optim.Optimizer, float], rate_share: float) -> None:
    torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0, error_if_nonfinite=True)
    for optimiser, rate in optimisers.items():
        optimiser.param_groups[0]["lr"] = rate * rate_share
        optimiser.step()
        optimiser.zero_grad()


if __name__ == "__main__":
    typer.run(train)
