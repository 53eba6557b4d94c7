"""What distinguishes one member of the model family from another."""

from dataclasses import dataclass

from cosem_bench.errors import InputError

SLOPE = 0.1  # of every leaky ReLU
CARRIED = 4  # channels that a level hands to the next finer one, beside its prediction
SWEEP_STEPS = 9
NEIGHBOURHOOD_SIDE = 7

# Near the focus of expansion the previous depth passes through t_z. Dividing by their difference
# there makes rounding errors grow about fourfold a frame; with this floor they do not grow.
PREVIOUS_DEPTH_FLOOR_M = 0.5

MIN_SIDE_PX = 32
MAX_PIXELS = 3840 * 2160
MAX_SIDE_PX = 4096


@dataclass(frozen=True)
class Architecture:
    encoder_widths: tuple[int, ...] = (16, 32, 64, 96, 128)  # level 1, the finest, first
    refiner_widths: tuple[int, ...] = (128, 128, 96, 64, 32, 16)
    classes: int = 7  # 0: no semantic decoder
    depth: bool = True
    self_correlation: bool = False  # M4Semantic's variant that sees neighbourhood costs, not features

    @property
    def levels(self) -> int:
        return len(self.encoder_widths)

    @property
    def name(self) -> str:
        return "M4Semantic" if not self.depth else "Co-SemDepth" if self.classes else "M4Depth"


def groups_at(level: int) -> int:
    """Into how many groups a level's channels are cut for matching."""
    return 2 ** (level // 2)


def level_shapes(size: tuple[int, int], levels: int) -> list[tuple[int, int]]:
    """(height, width) of levels 1 to `levels`, for an input of (width, height). Halving rounds up."""
    return [(-(-size[1] // 2**level), -(-size[0] // 2**level)) for level in range(1, levels + 1)]


def check_size(size: tuple[int, int]) -> None:
    width, height = size
    if min(size) < MIN_SIDE_PX or max(size) > MAX_SIDE_PX or width * height > MAX_PIXELS:
        raise InputError(
            f"The size {width}x{height} is out of range. Choose sides of {MIN_SIDE_PX} to {MAX_SIDE_PX} "
            "pixels, and no more pixels than 3840x2160."
        )


def check_variant(size: tuple[int, int], exit_level: int, levels: int) -> None:
    check_size(size)
    if not 1 <= exit_level <= levels:
        raise InputError(
            f"These weights have no level {exit_level}. Choose an exit level from 1 to {levels}."
        )
