"""Write any Dataset to disk in the layouts that the readers take.

Where a layout fixes the camera, frames are resampled to it. Each function returns the root that it wrote.
Nothing here uses the readers' code, so a round trip checks them.
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import yaml
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation, RotationSpline

from cosem_bench.data.prefetch import read_frames

CAMERA_TO_AIRSIM_BODY = np.array([[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1.0]])
DDOS_VALUES = (0, 80, 100, 140, 160, 180, 200, 220, 240, 255)


def write_midair_split(dataset, root, split="test", image_suffix="JPEG"):
    """Mid-Air's encodings with the authors' split files, in `root/split/<split>`. Call once for each split.

    Labels are written as already mapped, so they must be below 7. Mid-Air is scored at 384x384.
    """
    root = Path(root)
    for number, frames in enumerate(flights_of(dataset)):
        rows = ["id\tcamera_l\tdisp\tsemantic\tqw\tqx\tqy\tqz\ttx\tty\ttz"]
        for frame in frames:
            size = np.array(frame.image.shape[1::-1])
            frame = seen_by(frame, np.r_[size, size] / 2)
            tail = f"trajectory_{split}{number:02d}/{4 * frame.index + 4:06d}"
            names = [
                f"color_left/{tail}.{image_suffix}",
                f"stereo_disparity/{tail}.PNG",
                f"segmentation/{tail}.PNG",
            ]
            disparity = np.divide(
                512, frame.depth_m, out=np.zeros_like(frame.depth_m), where=frame.depth_m > 0
            )
            labels = cv2.resize(frame.labels, (384, 384), interpolation=cv2.INTER_NEAREST_EXACT)
            save_image(root / names[0], frame.image)
            save_image(root / names[1], disparity.astype(np.float16).view(np.uint16))
            save_image(root / names[2], np.dstack([labels] * 3))
            motion = [f"{value:.6f}" for value in (*frame.rotation_wxyz, *frame.translation_m)]
            rows.append("\t".join([str(frame.index), *names, *motion]))
        save_text(root / "split" / split / f"traj_{number:04d}.csv", rows)
    return root


def write_ddos(dataset, root, split="test", values=DDOS_VALUES, header="x,y,z,qw,qx,qy,qz"):
    """DDOS, in `root/data/<split>/park/<number>`. Class i is stored as `values[i]`; no header, no poses."""
    for number, frames in enumerate(flights_of(dataset)):
        folder = Path(root) / "data" / split / "park" / str(number)
        for frame in map(_seen_by_airsim, frames):
            save_image(folder / f"image/{frame.index}.png", frame.image)
            depth = np.round(frame.depth_m.clip(0, 100) / 100 * 65535).astype(np.uint16)
            save_image(folder / f"depth/{frame.index}.png", depth)
            save_image(folder / f"segmentation/{frame.index}.png", np.array(values, np.uint8)[frame.labels])
        if header:
            save_text(folder / "metadata.csv", [header, *_airsim_rows(frames, ",")])
    return Path(root)


def write_topair(dataset, root):
    for number, frames in enumerate(flights_of(dataset)):
        folder = Path(root) / f"Forest_{number + 1}"
        for frame in map(_seen_by_airsim, frames):
            name = f"{frame.index:06d}.png"
            save_image(folder / "images" / name, frame.image)
            save_image(folder / "depth" / name, np.round(frame.depth_m.clip(0, 100) * 2.55).astype(np.uint8))
            save_image(folder / "seg_id" / name, np.dstack([frame.labels] * 3))
        header = "VehicleName\tTimeStamp\tPOS_X\tPOS_Y\tPOS_Z\tQ_W\tQ_X\tQ_Y\tQ_Z\tImageFile"
        rows = [f"Drone\t{row}\t{pose}\timg_{row}.png" for row, pose in enumerate(_airsim_rows(frames, "\t"))]
        save_text(folder / "airsim_rec.txt", [header, *rows])
    return Path(root)


def write_aeroscapes(dataset, root, split="val"):
    """Aeroscapes, listed in `ImageSets/<split>.txt`, where `split` is trn or val. Call once for each."""
    root, names = Path(root), []
    for number, frames in enumerate(flights_of(dataset), 100 * (split == "val")):
        for frame in frames:
            names.append(f"{number:06d}_{frame.index:03d}")
            save_image(root / f"JPEGImages/{names[-1]}.jpg", frame.image)
            save_image(root / f"SegmentationClass/{names[-1]}.png", frame.labels)
    save_text(root / f"ImageSets/{split}.txt", names)
    return root


def write_own_flight(
    dataset,
    root,
    *,
    lens=None,
    camera_to_body=None,
    rate_hz=10.0,
    pose_rate_hz=None,
    start_s=1_700_000_000.0,
    order="xyzw",
    inverted=False,
    video=None,
    truth=True,
):
    """A user's flight: images named by time, TUM poses and a Kalibr camera file.

    One flight is written in `root`, several in its subfolders. The poses are those of the body that
    carries the camera at `camera_to_body` (4x4), on a smooth path sampled at `pose_rate_hz`. `order` and
    `inverted` write them wrongly. `video` is a file name such as "flight.avi", written in place of images.
    """
    mount = np.eye(4) if camera_to_body is None else np.asarray(camera_to_body)
    for number, frames in enumerate(flights_of(dataset)):
        folder = Path(root) / (f"flight{number}" if len(dataset.flights) > 1 else "")
        frames = [seen_by(frame, frame.intrinsics, lens) for frame in frames]
        times_s = np.arange(len(frames)) / rate_hz
        for frame, time_s in zip(frames, times_s, strict=True):
            key = f"{frame.index:06d}" if video else f"{start_s + time_s:.6f}"
            if not video:
                save_image(folder / f"images/{key}.png", frame.image)
            if truth and frame.depth_m is not None:
                (folder / "depth").mkdir(parents=True, exist_ok=True)
                np.save(folder / f"depth/{key}.npy", frame.depth_m)
            if truth and frame.labels is not None:
                save_image(folder / f"labels/{key}.png", frame.labels)
        if video:
            save_video(folder / video, [frame.image for frame in frames], rate_hz)

        poses = camera_poses(frames) @ np.linalg.inv(mount)
        if pose_rate_hz:
            times_s, poses = _resampled(times_s, poses, pose_rate_hz)
        poses = np.linalg.inv(poses) if inverted else poses
        quaternions = np.roll(Rotation.from_matrix(poses[:, :3, :3]).as_quat(), int(order == "wxyz"), axis=1)
        rows = np.column_stack([start_s + times_s, poses[:, :3, 3], quaternions])
        save_text(folder / "poses.txt", [" ".join(f"{value:.7f}" for value in row) for row in rows])
        camera = {
            "camera_model": "pinhole",
            "intrinsics": (frames[0].intrinsics - [0, 0, 0.5, 0.5]).tolist(),
            "distortion_model": "equidistant" if lens and lens.model == "fisheye" else "radtan",
            "distortion_coeffs": list(lens.coefficients) if lens else [0.0] * 4,
            "resolution": list(frames[0].image.shape[1::-1]),
        }
        if camera_to_body is not None:
            camera["T_cam_imu"] = np.linalg.inv(mount).round(12).tolist()
        save_text(folder / "camera.yaml", [yaml.safe_dump({"cam0": camera})])
        if dataset.class_names:
            settings = {"classes": list(dataset.class_names), "thin_classes": list(dataset.thin_first)}
            save_text(folder / "flight.yaml", [yaml.safe_dump(settings).strip()])
    return Path(root)


def flights_of(dataset):
    return [list(read_frames(replace(dataset, flights=[flight]), ahead=0)) for flight in dataset.flights]


def camera_poses(frames):
    """Camera to world, (N, 4, 4), from a start that is neither level nor at the origin."""
    poses = [transform(Rotation.from_rotvec([0.3, -0.8, 0.5]), [12.0, -7.0, 30.0])]
    for frame in frames[1:]:
        poses.append(
            poses[-1] @ transform(Rotation.from_quat(np.roll(frame.rotation_wxyz, -1)), frame.translation_m)
        )
    return np.array(poses)


def transform(rotation, translation):
    return np.block([[rotation.as_matrix(), np.reshape(translation, (3, 1))], [np.array([[0, 0, 0, 1.0]])]])


def _resampled(times_s, poses, rate_hz):
    """A smooth path through the poses, at times that never fall on a frame's."""
    samples_s = np.arange(-0.37, times_s[-1] * rate_hz + 1) / rate_hz
    turns = RotationSpline(times_s, Rotation.from_matrix(poses[:, :3, :3]))(samples_s)
    places = CubicSpline(times_s, poses[:, :3, 3])(samples_s)
    return samples_s, np.array([transform(turns[row], place) for row, place in enumerate(places)])


def _airsim_rows(frames, separator):
    poses = camera_poses(frames) @ np.linalg.inv(CAMERA_TO_AIRSIM_BODY)
    wxyz = np.roll(Rotation.from_matrix(poses[:, :3, :3]).as_quat(), 1, axis=1)
    return [separator.join(f"{value:.7f}" for value in row) for row in np.hstack([poses[:, :3, 3], wxyz])]


def _seen_by_airsim(frame):
    height, width = frame.image.shape[:2]
    return seen_by(frame, np.array([width, width, width, height]) / 2)


def seen_by(frame, intrinsics, lens=None):
    """The frame through another camera at the same place, with its truth at the image's size."""
    height, width = frame.image.shape[:2]
    depth_m, labels = (
        None if truth is None else cv2.resize(truth, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        for truth in (frame.depth_m, frame.labels)
    )
    if lens is None and np.allclose(intrinsics, frame.intrinsics):
        return replace(frame, depth_m=depth_m, labels=labels)
    pixels = np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + 0.5
    plane = ((pixels - intrinsics[2:]) / intrinsics[:2]).reshape(-1, 1, 2)
    if lens:
        undistort = cv2.fisheye.undistortPoints if lens.model == "fisheye" else cv2.undistortPoints
        plane = undistort(plane, np.eye(3), np.array(lens.coefficients))
    source = (plane * frame.intrinsics[:2] + frame.intrinsics[2:] - 0.5).reshape(height, width, 2)

    def warp(array, how=cv2.INTER_NEAREST):
        if array is None:
            return None
        return cv2.remap(array, source.astype(np.float32), None, how, borderMode=cv2.BORDER_REPLICATE)

    image = warp(frame.image, cv2.INTER_LANCZOS4)
    return replace(frame, image=image, intrinsics=intrinsics, depth_m=warp(depth_m), labels=warp(labels))


def save_image(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = [cv2.IMWRITE_JPEG_QUALITY, 98] if path.suffix.lower() in (".jpg", ".jpeg") else []
    assert cv2.imwrite(str(path), array[..., ::-1] if array.ndim == 3 else array, options)


def save_video(path, images, rate_hz):
    path.parent.mkdir(parents=True, exist_ok=True)
    codec = cv2.VideoWriter.fourcc(*("MJPG" if path.suffix == ".avi" else "mp4v"))
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, rate_hz, images[0].shape[1::-1])
    for image in images:
        writer.write(np.ascontiguousarray(image[..., ::-1]))
    writer.release()


def save_text(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
