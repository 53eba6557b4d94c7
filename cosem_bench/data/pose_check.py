"""Do the poses describe the motion that the images show?

Wrong axes, quaternion order or direction give plausible nonsense, so a few pairs of frames are matched.
Under the right motion, a feature in the later frame reappears in the earlier one on a known arc: from
where a point at infinity would be to where a very near one would. The miss is the angle to that arc.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import get_args

import cv2
import numpy as np

from cosem_bench.data.camera import undistortion
from cosem_bench.data.frames import Frame, FrameRef
from cosem_bench.data.images import size_of
from cosem_bench.data.motion import rigid_transform
from cosem_bench.data.poses import MOUNTS, Convention, PoseLog
from cosem_bench.data.settings import SETTINGS_FILE, Direction, Order
from cosem_bench.errors import InputError

PAIRS = 6
WORKING_SIDE_PX = 480
MIN_MATCHES = 15
MAX_STEP = 32  # frames between the two of a pair
NEAREST_M = 0.3
NOISE_PX = 0.5  # of a match, at the working size
MIN_FLOW_PX = 2.0  # less than this says nothing about the motion
WANTED_FLOW_PX = 20.0  # well clear of the noise of a flight controller's attitude
FITS = 0.15
"""A miss under this share of the image's motion is a fit. Unrelated motion misses by about all of it."""
DISAGREES = 0.4
CLEARLY_BETTER = 3.0


@dataclass(frozen=True)
class Pair:
    earlier: int
    later: int
    earlier_rays: np.ndarray  # (N, 3), unit length
    later_rays: np.ndarray
    focal_px: float

    @property
    def flow_px(self) -> float:
        return float(np.median(_angles(self.earlier_rays, self.later_rays))) * self.focal_px


def check_against_images(
    log: PoseLog, convention: Convention, times_s: np.ndarray, frames: Sequence[FrameRef], flight: str
) -> list[str]:
    """Raise if the poses disagree with the frames taken at `times_s`; return a note if these cannot tell."""
    pairs = _matched_pairs(frames)
    if not pairs:
        return [
            f"The poses of {flight} could not be checked against its images, which show too little texture "
            "or motion. Wrong axes, quaternion order or direction would go unnoticed."
        ]
    miss = _miss(log, convention, times_s, pairs)
    others = [(_miss(log, other, times_s, pairs), other) for other in _alternatives(convention)]
    least = min(other_miss for other_miss, _ in others)
    noise = NOISE_PX / float(np.median([pair.flow_px for pair in pairs]))
    found = (
        f"The poses in {log.path} disagree with the images: in {len(pairs)} pairs of frames, matched "
        f"features miss by {miss:.0%} of their motion."
    )
    if least < DISAGREES / 2 and miss > max(CLEARLY_BETTER * least, noise):
        # Of those that fit about as well as the best, the one that changes least is the likely one.
        fitting = [
            (other_miss, other) for other_miss, other in others if other_miss < max(1.5 * least, noise)
        ]
        least, best = min(fitting, key=lambda entry: (len(_changes(convention, entry[1])), entry[0]))
        causes, lines = zip(*_changes(convention, best), strict=True)
        raise InputError(
            f"{found} They fit ({least:.0%}) if {' and '.join(causes)}. If that is so, write "
            f"{' and '.join(map(repr, lines))} in {log.path.parent / SETTINGS_FILE}."
        )
    if miss > DISAGREES:
        raise InputError(
            f"{found} No other quaternion order, direction or axes fit. Check the camera's mounting "
            f"(camera_to_body) and clock (time_offset_s) in {log.path.parent / SETTINGS_FILE}, and that the "
            "positions are metres in right-handed axes. 'check_poses: false' there skips this check."
        )
    if miss > max(FITS, noise):
        return [
            f"The poses of {flight} fit its images only loosely: features miss by {miss:.0%} of their "
            "motion. Check camera_to_body and time_offset_s."
        ]
    for other_miss, other in others:
        if other_miss < max(1.5 * miss, noise / 2) and _differs(log, convention, other, times_s, pairs):
            doubt = " and ".join(cause for cause, _ in _changes(convention, other))
            return [f"The images of {flight} cannot tell whether {doubt}; the poses are taken as stated."]
    return []


def _alternatives(stated: Convention) -> list[Convention]:
    mounts = [(axes, rigid_transform(mount, axes)) for axes, mount in MOUNTS.items()]
    given = [(None, stated.camera_to_body), (None, np.linalg.inv(stated.camera_to_body))]
    choices = product(
        get_args(Order), get_args(Direction), [*mounts, *(given if stated.axes is None else [])]
    )
    candidates = [Convention(order, direction, *mount) for order, direction, mount in choices]
    return [other for other in candidates if _changes(stated, other)]


def _changes(stated: Convention, other: Convention) -> list[tuple[str, str]]:
    """Each difference in words, with the line of the settings that states it."""
    changes = []
    if other.quaternion != stated.quaternion:
        cause = f"the quaternion's order is {other.quaternion}, not {stated.quaternion}"
        changes.append((cause, f"quaternion: {other.quaternion}"))
    if other.direction != stated.direction:
        cause = f"the poses are inverted ({other.direction.replace('_', ' ')})"
        changes.append((cause, f"direction: {other.direction}"))
    if not np.allclose(other.camera_to_body, stated.camera_to_body):
        if other.axes:
            cause = f"the body's axes are {other.axes}, not {stated.axes or 'those of camera_to_body'}"
            changes.append((cause, f"axes: {other.axes}"))
        else:
            matrix = other.camera_to_body.round(5).tolist()
            changes.append(("the camera-to-body transform is inverted", f"camera_to_body: {matrix}"))
    return changes


def _motions(
    log: PoseLog, convention: Convention, times_s: np.ndarray, pairs: list[Pair]
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's rotation matrix and translation."""
    from scipy.spatial.transform import Rotation

    earlier, later = [pair.earlier for pair in pairs], [pair.later for pair in pairs]
    wxyz, translation_m = log.motions(convention, times_s[earlier], times_s[later])
    return Rotation.from_quat(np.roll(wxyz, -1, axis=1)).as_matrix(), translation_m


def _miss(log: PoseLog, convention: Convention, times_s: np.ndarray, pairs: list[Pair]) -> float:
    """The typical miss, as a share of how far the features moved."""
    shares = []
    for pair, rotation, translation_m in zip(pairs, *_motions(log, convention, times_s, pairs), strict=True):
        far = pair.later_rays @ rotation.T
        offset, slope = np.cross(pair.earlier_rays, far), np.cross(pair.earlier_rays, translation_m)
        inverse_range = -(offset * slope).sum(axis=1) / np.maximum((slope**2).sum(axis=1), 1e-18)
        nearest = far + inverse_range.clip(0, 1 / NEAREST_M)[:, None] * translation_m
        shares.append(np.median(_angles(pair.earlier_rays, nearest)) * pair.focal_px / pair.flow_px)
    return float(np.median(shares))


def _differs(
    log: PoseLog, one: Convention, other: Convention, times_s: np.ndarray, pairs: list[Pair]
) -> bool:
    """Whether the choice matters: the translations are over a tenth apart, and so would depth be."""
    first, second = (_motions(log, convention, times_s, pairs)[1] for convention in (one, other))
    return bool(np.linalg.norm(first - second) > 0.1 * np.linalg.norm(first))


def _angles(rays: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.arctan2(np.linalg.norm(np.cross(rays, others), axis=1), (rays * others).sum(axis=1))


def _matched_pairs(frames: Sequence[FrameRef]) -> list[Pair]:
    """Pairs spread over the flight, each widened until the image has moved enough."""
    features = lru_cache(maxsize=4)(lambda index: _features(frames[index].load()))
    count, pairs = len(frames), []
    for earlier in np.unique(np.linspace(0, count - 1, 2 * PAIRS + 1)[1::2].astype(int)).tolist():
        best, step = None, 1
        while step <= MAX_STEP and earlier + step < count and (best is None or best.flow_px < WANTED_FLOW_PX):
            rays = _match(*features(earlier), *features(earlier + step)[:2])
            if rays is None:
                break
            best = Pair(earlier, earlier + step, *rays, focal_px=features(earlier)[2])
            step *= 2
        if best and best.flow_px >= MIN_FLOW_PX:
            pairs.append(best)
    return pairs


def _features(frame: Frame) -> tuple[np.ndarray, np.ndarray | None, float]:
    """Points on the plane z = 1, their descriptors, and the focal length at the working size."""
    assert frame.intrinsics is not None
    grey, intrinsics, size = (
        cv2.cvtColor(frame.image, cv2.COLOR_RGB2GRAY),
        frame.intrinsics,
        size_of(frame.image),
    )
    if frame.lens:
        map_x, map_y, intrinsics = undistortion(intrinsics, frame.lens, size, size)
        grey = cv2.remap(grey, map_x, map_y, cv2.INTER_LINEAR)
    scale = min(1.0, WORKING_SIDE_PX / max(size))
    working = (max(round(size[0] * scale), 8), max(round(size[1] * scale), 8))
    grey = cv2.resize(grey, working, interpolation=cv2.INTER_AREA)
    intrinsics = intrinsics * np.tile(np.divide(working, size), 2)
    points, descriptors = cv2.SIFT.create(600, contrastThreshold=0.01).detectAndCompute(grey, None)
    pixels = np.array([point.pt for point in points]).reshape(-1, 2) + 0.5
    return (pixels - intrinsics[2:]) / intrinsics[:2], descriptors, float(intrinsics[:2].mean())


def _match(
    points: np.ndarray,
    descriptors: np.ndarray | None,
    focal_px: float,
    later_points: np.ndarray,
    later_descriptors: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray] | None:
    """The rays of the matches that agree on some rigid motion, or None if there are too few."""
    if descriptors is None or later_descriptors is None or len(later_points) < MIN_MATCHES:
        return None
    candidates = cv2.BFMatcher().knnMatch(descriptors, later_descriptors, k=2)
    distinct = {
        best.trainIdx: best.queryIdx for best, other in candidates if best.distance < 0.75 * other.distance
    }
    if len(distinct) < MIN_MATCHES:
        return None
    earlier, later = points[list(distinct.values())], later_points[list(distinct)]
    agreeing = np.linalg.norm(earlier - later, axis=1) * focal_px < NOISE_PX
    if agreeing.mean() < 0.5:  # a camera that stands still has no essential matrix
        _, mask = cv2.findEssentialMat(earlier, later, np.eye(3), cv2.RANSAC, 0.999, 3 * NOISE_PX / focal_px)
        agreeing = np.zeros(len(earlier), bool) if mask is None else mask.ravel() > 0
    if agreeing.sum() < max(MIN_MATCHES, len(agreeing) / 2):
        return None
    rays = [np.column_stack([side[agreeing], np.ones(agreeing.sum())]) for side in (earlier, later)]
    first, second = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in rays)
    # Far features hardly move, and would drown the rest in the noise of the attitude.
    moved_most = np.argsort(_angles(first, second))[len(first) // 2 :]
    return first[moved_most], second[moved_most]
