"""Aeroscapes: real images with labels, and no depth, poses or intrinsics."""

from functools import partial
from itertools import groupby
from pathlib import Path

from cosem_bench.data.frames import Dataset, Flight
from cosem_bench.data.images import Decoder, class_table, image_size, read_labels
from cosem_bench.data.storage import Files, read_text
from cosem_bench.data.tables import MAX_TABLE_BYTES
from cosem_bench.errors import InputError

CLASS_NAMES = (
    *("background", "person", "bike", "car", "drone", "boat"),
    *("animal", "obstacle", "construction", "vegetation", "road", "sky"),
)
CLASSES = class_table({index: index for index in range(len(CLASS_NAMES))})
LISTS = {"train": "trn.txt", "val": "val.txt"}


def splits(folder: Path) -> dict[str, Path]:
    """The official lists, of those that name an image that is here."""
    present = Files(folder).by_stem(folder / "JPEGImages")
    lists = {split: folder / "ImageSets" / name for split, name in LISTS.items()}
    return {
        split: path
        for split, path in lists.items()
        if path.exists() and present.keys() & _listed(path).keys()
    }


def _listed(path: Path) -> dict[str, int]:
    """Each name in a list, with its line."""
    lines = enumerate(read_text(path, MAX_TABLE_BYTES).splitlines(), 1)
    names = ((line.strip(' \t,;"').removesuffix(".jpg"), number) for number, line in lines)
    return {name: number for name, number in names if name and not name.startswith("#")}


def read(root: Path, folder: Path, listing: Path | None, name: str) -> Dataset:
    """The images in `listing`, or all of them. Each video sequence is a flight."""
    files = Files(root)
    colour, labels = files.by_stem(folder / "JPEGImages"), files.by_stem(folder / "SegmentationClass")
    keys = _listed(listing) if listing else dict.fromkeys(colour, 0)
    if not keys:
        raise InputError(f"{listing or folder / 'JPEGImages'} is empty. Download Aeroscapes again.")
    for key, line in keys.items():
        if key not in colour:
            raise InputError(
                f"{listing}, line {line}: {folder / 'JPEGImages'} has no image {key[:80]!r}. Download it, or "
                "give --split a list of the images that are there, one name on a line."
            )
        if labels and key not in labels:
            raise InputError(f"{folder / 'SegmentationClass' / key}.png is missing. Download it again.")
    size = image_size(files, colour[next(iter(keys))])
    decoder = Decoder(files, None, None, partial(read_labels, CLASSES), size)
    flights = [
        Flight(sequence, [decoder.ref(colour[key], None, labels.get(key), None) for key in members])
        for sequence, members in groupby(sorted(keys), lambda key: key.partition("_")[0])
    ]
    notes = []
    if listing is None and "train" in splits(folder):
        notes.append("Aeroscapes has no test split, so this includes its training images; see --split val.")
    return Dataset(name, flights, size, has_motion=False, class_names=CLASS_NAMES, notes=tuple(notes))
