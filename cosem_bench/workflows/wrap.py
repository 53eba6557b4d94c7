"""`wrap`: a bundle of another team's stateless ONNX model, to run as a baseline."""

from collections.abc import Sequence
from pathlib import Path

from cosem_bench.data.datasets import open_dataset
from cosem_bench.data.frames import Dataset
from cosem_bench.data.sampling import sample
from cosem_bench.data.synthetic import demo_datasets
from cosem_bench.errors import InputError
from cosem_bench.export.wrap import Wrapped, wrap_model
from cosem_bench.export.wrap_conventions import Conventions
from cosem_bench.files import sha256_of
from cosem_bench.formats.bundle import Bundle, refuse_to_overwrite, staged
from cosem_bench.formats.manifest import CLIP, MANIFEST, GraphEntry, Manifest, ModelInfo
from cosem_bench.progress import Progress, silent
from cosem_bench.runtime.pipeline import Pipeline
from cosem_bench.workflows.clip import check_on_clip, record_clip
from cosem_bench.workflows.fit import check_orientation, name_classes

__all__ = ["GRAPH", "Conventions", "wrap"]

GRAPH = "fp32.onnx"
CLIP_FRAMES = 24


def wrap(
    model: Path,
    out: Path,
    conventions: Conventions,
    *,
    name: str | None = None,
    class_names: Sequence[str] | None = None,
    data: Path | None = None,
    split: str | None = None,
    progress: Progress = silent,
) -> Bundle:
    """Write the bundle. Its reference, to which plans are held, is the wrapped graph in ONNX Runtime."""
    refuse_to_overwrite(out, [GRAPH, CLIP, MANIFEST])
    if (held := Bundle.holding(out / GRAPH)) and model.resolve() in (
        (out / file).resolve() for file in held.manifest.sha256
    ):
        raise InputError(
            f"{model} belongs to the bundle in {out}, which would be replaced. Choose another --out."
        )
    dataset, data_notes = _clip_frames(data, split)
    progress("Wrapping the model", 0, 0)
    wrapped = wrap_model(model, conventions)
    if conventions.size:
        check_orientation(conventions.size, dataset.scoring_size)
    notes = [*wrapped.notes, *data_notes]
    names = _class_names(wrapped, class_names, dataset if data else None, notes)

    with staged(out) as folder:
        (folder / GRAPH).write_bytes(wrapped.model.SerializeToString())
        with Pipeline(folder / GRAPH) as pipeline:
            info, accuracy = record_clip(folder / CLIP, dataset, pipeline, names, progress=progress)
            # Against itself: this fails a model that gives NaN, or that does not repeat its answers.
            checked = check_on_clip(pipeline, folder / CLIP, info, "fp32", names, progress=progress)
        hashes = {file: sha256_of(folder / file) for file in (GRAPH, CLIP)}
        manifest = Manifest(
            model=ModelInfo(
                name=name or model.stem, weights_sha256=hashes[GRAPH], size=wrapped.size, class_names=names
            ),
            sha256=hashes,
            graphs={
                GRAPH: GraphEntry(
                    precision="fp32", target="tensorrt", parity=checked.parity, accuracy=accuracy
                )
            },
            clip=info,
            reference_accuracy=accuracy,
            full_model_accuracy=accuracy,
            notes=notes,
        )
        manifest.write(folder / MANIFEST)
    return Bundle(out, manifest)


def _clip_frames(data: Path | None, split: str | None) -> tuple[Dataset, list[str]]:
    if data is not None:
        dataset = open_dataset(data, split, need_motion=False)
        return sample(dataset, CLIP_FRAMES, 1), list(dataset.notes)
    if split is not None:
        raise InputError("--split needs --data. Name the dataset, or leave both out for synthetic flights.")
    note = (
        "The clip is synthetic flights, which this model was not made for. They can check a plan, "
        "but judge accuracy with --data."
    )
    return demo_datasets()[1], [note]


def _class_names(
    wrapped: Wrapped, given: Sequence[str] | None, dataset: Dataset | None, notes: list[str]
) -> list[str] | None:
    if given and not wrapped.has_labels:
        raise InputError("--classes is given, but no output holds labels. Name one with --labels.")
    if wrapped.has_labels and wrapped.classes is None and not given:
        notes.append("The model's class ids have no names, so its labels are not scored. Pass --classes.")
    return name_classes(wrapped.classes, given, dataset, notes)
