"""Writing one variant's files into an empty folder: the clip, then each graph with its verdict."""

import copy
from pathlib import Path

import onnx
import torch

from cosem_bench.errors import InputError
from cosem_bench.export.cpu_form import cpu_form
from cosem_bench.export.int8 import Target
from cosem_bench.export.search import WORTH_HAVING_PCT, Choice
from cosem_bench.export.simulate import simulation
from cosem_bench.export.trace import check_for_tensorrt, trace
from cosem_bench.export.winograd import winograd_form
from cosem_bench.files import sha256_of
from cosem_bench.formats.manifest import CLIP, MANIFEST, WEIGHTS, GraphEntry, Manifest, ModelInfo
from cosem_bench.formats.record import Precision
from cosem_bench.formats.scores import Accuracy
from cosem_bench.metrics import LIMITS
from cosem_bench.metrics.parity import combined
from cosem_bench.model.step import Step
from cosem_bench.model.weights import save_model
from cosem_bench.progress import Progress
from cosem_bench.runtime.ort_cpu import OrtCpuRunner
from cosem_bench.runtime.pipeline import Pipeline
from cosem_bench.runtime.runner import Runner
from cosem_bench.runtime.torch_cpu import TorchCpuRunner
from cosem_bench.workflows.clip import check_on_clip, record_clip
from cosem_bench.workflows.evaluate import Evaluation, data_info, marked, score_pipeline
from cosem_bench.workflows.quantise import Calibration, quantise
from cosem_bench.workflows.recipe import Recipe

NUDGE = 1e-5  # relative; about what two correct FP32 implementations differ by
RESTART_EVERY = 4


class Bundler:
    def __init__(self, folder: Path, recipe: Recipe, variant: ModelInfo, progress: Progress) -> None:
        self._folder, self._recipe, self._variant, self._progress = folder, recipe, variant, progress
        self._step = Step(recipe.model, variant.size, variant.exit_level)
        self._info = data_info(recipe.check)
        self._restart_every: int | None = None
        self._graphs: dict[str, GraphEntry] = {}
        self._notes = list(recipe.notes)

    def write(self, full_model_accuracy: Accuracy | None) -> None:
        recipe = self._recipe
        save_model(recipe.model, self._folder / WEIGHTS)
        accuracy = self._record_clip()
        if self._is_chaotic():
            self._restart_every = RESTART_EVERY
            accuracy = self._record_clip()
        if self._variant.is_full:
            full_model_accuracy = accuracy
        elif accuracy and (self._restart_every or not full_model_accuracy):
            full_model_accuracy = self._score_full_model()
        self._write_graphs()

        Manifest(
            model=self._variant,
            min_baseline_m=recipe.min_baseline_m,
            restart_every=self._restart_every,
            sha256={path.name: sha256_of(path) for path in sorted(self._folder.iterdir())},
            graphs=self._graphs,
            clip=self._info,
            calibration=data_info(recipe.calibration) if recipe.calibration else None,
            reference_accuracy=accuracy,
            full_model_accuracy=full_model_accuracy,
            notes=self._notes,
        ).write(self._folder / MANIFEST)

    def _record_clip(self) -> Accuracy | None:
        reference, names = self._pipeline(TorchCpuRunner(self._step)), self._variant.class_names
        path, flights = self._folder / CLIP, self._recipe.check
        return record_clip(path, flights, reference, names, self._restart_every, self._progress)[1]

    def _is_chaotic(self) -> bool:
        """Whether the reference parts from a twin with nudged weights. If so, no engine could follow it."""
        if not self._recipe.model.architecture.depth:
            return False
        twin, seeded = copy.deepcopy(self._step), torch.Generator().manual_seed(0)
        for weight in twin.parameters():
            weight.mul_(1 + NUDGE * torch.randn(weight.shape, generator=seeded))
        parity = self._check(
            TorchCpuRunner(twin), "fp32", "Checking that the reference repeats itself"
        ).parity
        if "finite" in parity.failed:
            raise InputError(
                f"The weights give NaN or infinity on {self._info.name}. Use another checkpoint."
            )
        if parity.depth_rel_diff is None:
            raise InputError(
                f"The camera never moves {self._recipe.min_baseline_m:g} m in {self._info.name}, so "
                "there is no depth to check. Name other flights with --split."
            )
        if parity.depth_rel_diff <= LIMITS["fp32"]["depth_rel_diff"]:
            return False
        self._notes.append(
            f"The reference does not repeat itself: nudging its weights by {NUDGE:g} changes depth by "
            f"{parity.depth_rel_diff:.2%}. So the gate restarts engine and reference every "
            f"{RESTART_EVERY} frames, and says nothing of longer flights."
        )
        return True

    def _score_full_model(self) -> Accuracy | None:
        full = self._pipeline(TorchCpuRunner(Step(self._recipe.model, self._recipe.full.size)))
        names, stage = self._variant.class_names, "Running the full model"
        return score_pipeline(full, self._recipe.check, names, self._restart_every, self._progress, stage)

    def _write_graphs(self) -> None:
        precisions, floats = set(self._recipe.precisions), dict[Target, onnx.ModelProto]()
        if precisions & {"fp32", "int8"}:
            self._progress("Tracing in FP32", 0, 0)
            fp32 = trace(self._step)
            floats["cpu"] = cpu_form(fp32)
        if "fp32" in precisions:
            self._add(fp32, "fp32", "tensorrt")
            self._add(winograd_form(floats["cpu"]), "fp32", "cpu")
        if precisions & {"fp16", "int8"}:
            self._progress("Tracing in FP16", 0, 0)
            floats["tensorrt"] = trace(self._step.to_fp16())
        if "fp16" in precisions:
            self._add(floats["tensorrt"], "fp16", "tensorrt")
        if flights := self._recipe.calibration:
            names, baseline_m = self._variant.class_names, self._recipe.min_baseline_m
            calibration = Calibration(flights, names, self._restart_every, baseline_m)
            for target, graph, choice in quantise(self._step, floats, calibration, self._progress):
                self._add_int8(graph, target, choice)

    def _add_int8(self, graph: onnx.ModelProto, target: Target, choice: Choice) -> None:
        entry, share_pct = self._add(graph, "int8", target), choice.quantisation.arithmetic_pct
        entry.quantisation = choice.quantisation
        if not choice.parity.passed:  # passing on the clip would not undo that evidence
            entry.parity = combined([entry.parity, marked(choice.parity, "calibration", self._restart_every)])
            self._notes.append(
                f"No INT8 graph worth having passes ({target} form): with {share_pct:.0f}% of the arithmetic "
                f"quantised, the calibration flights still fail {', '.join(choice.parity.failed)}. Use FP16."
            )
        elif share_pct < WORTH_HAVING_PCT:
            self._notes.append(
                f"INT8 is hardly worth having ({target} form): it covers {share_pct:.0f}% of the arithmetic."
            )

    def _add(self, graph: onnx.ModelProto, precision: Precision, target: Target) -> GraphEntry:
        """Save a graph, and gate the very file that a CPU will run for it."""
        name = f"{precision}.onnx" if target == "tensorrt" else f"{precision}-cpu.onnx"
        if target == "tensorrt":
            check_for_tensorrt(graph)
        onnx.save(graph, self._folder / name)
        twin = f"{precision}-simulated.onnx" if target == "tensorrt" and precision != "fp32" else None
        if twin:
            onnx.save(simulation(graph), self._folder / twin)
        runner = OrtCpuRunner(self._folder / (twin or name), simulated=bool(twin))
        found = self._check(runner, precision, f"Gating {name}")
        self._graphs[name] = GraphEntry(
            precision=precision, target=target, simulation=twin, parity=found.parity, accuracy=found.accuracy
        )
        return self._graphs[name]

    def _check(self, runner: Runner, precision: Precision, stage: str) -> Evaluation:
        path, names = self._folder / CLIP, self._variant.class_names
        with self._pipeline(runner) as pipeline:
            return check_on_clip(
                pipeline, path, self._info, precision, names, self._restart_every, self._progress, stage
            )

    def _pipeline(self, runner: Runner) -> Pipeline:
        return Pipeline.from_runner(runner, self._recipe.min_baseline_m)
