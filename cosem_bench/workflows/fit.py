"""Whether a model's size and classes fit the data that it is given."""

from collections.abc import Sequence

from cosem_bench.data.frames import Dataset
from cosem_bench.errors import InputError


def check_orientation(size: tuple[int, int], scoring_size: tuple[int, int]) -> None:
    if size[0] < size[1] and scoring_size[0] > scoring_size[1]:
        raise InputError(
            f"--size {size[0]}x{size[1]} is portrait, and the data is landscape. "
            f"Give the width first, as in {size[1]}x{size[0]}."
        )


def name_classes(
    count: int | None, given: Sequence[str] | None, dataset: Dataset | None, notes: list[str]
) -> list[str] | None:
    """The names of a model's labels: as given, else the data's if the counts are known to match."""
    if given:
        if count not in (None, len(given)):
            raise InputError(
                f"--classes has {len(given)} names, and the model has {count} classes. Name each."
            )
        if len({name.casefold() for name in given}) < len(given):
            raise InputError("--classes holds a name twice. Give each class its own.")
        return list(given)
    if dataset and dataset.class_names and len(dataset.class_names) == count:
        notes.append(
            f"The model's {count} classes were taken to be the data's: {', '.join(dataset.class_names)}."
        )
        return list(dataset.class_names)
    if count:
        notes.append(
            f"The model's {count} classes have no names, so its labels are not scored. Pass --classes."
        )
    return None
