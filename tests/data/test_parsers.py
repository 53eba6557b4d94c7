import json
import re
from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cosem_bench.data.camera_files import read_camera
from cosem_bench.data.frames import Lens
from cosem_bench.data.poses import read_pose_log
from cosem_bench.data.settings import Settings, read_settings
from cosem_bench.data.split_files import read_split_file
from cosem_bench.errors import InputError

HEADER = "timestamp,tx,ty,tz,qx,qy,qz,qw\n"
ROWS = "1700000000.5,1.5,-2,3,0,0.6,0,0.8\n1700000001.5,2.5,-2,3,0,0,0.6,0.8\n"
WXYZ_ROWS_NS = "1700000000500000000,1.5,-2,3,0.8,0,0.6,0,9\n1700000001500000000,2.5,-2,3,0.8,0,0,0.6,9\n"
POSE_FILES = {
    "csv": HEADER + ROWS,
    "tum": ROWS.replace(",", " "),
    "tum with comments": "# ground truth\n# file: 'a.bag'\n# " + (HEADER + ROWS).replace(",", "  "),
    "no header": ROWS,
    "european": (HEADER + ROWS).replace(",", ";").replace(".", ","),
    "windows": "\ufeffFlight 7, Tuesday\r\n\r\n" + (HEADER.upper() + ",,,\n" + ROWS).replace("\n", ",\r\n"),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', HEADER + ROWS),
    "repeated row": HEADER + ROWS + ROWS.splitlines()[1],
    "euroc": "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], "
    "q_RS_z [], v_RS_R_x [m s^-1]\n" + WXYZ_ROWS_NS,
    "px4": "timestamp,x,y,z,q[0],q[1],q[2],q[3],vx\n" + WXYZ_ROWS_NS.replace("00000000,", "00000,"),
    "rostopic": "%time,"
    + ",".join([f"field.pose.position.{a}" for a in "xyz"] + [f"field.pose.orientation.{a}" for a in "xyzw"])
    + "\n"
    + ROWS,
}
MATRIX = [400.0, 0, 319.5, 0, 410, 239.5, 0, 0, 1]
DISTORTION = [-0.2, 0.05, 0.001, 0.0]
ROS = f"""image_width: 640
image_height: 480
camera_matrix: {{rows: 3, cols: 3, data: {MATRIX}}}
distortion_model: plumb_bob
distortion_coefficients: {{rows: 1, cols: 4, data: [-0.2, 5e-2, 1e-3, 0]}}
"""
KALIBR = f"""cam0:
  camera_model: pinhole
  intrinsics: [400, 410, 319.5, 239.5]
  distortion_model: radtan
  distortion_coeffs: {DISTORTION}
  resolution: [640, 480]
  T_cam_imu: [[0, -1, 0, 0.1], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]]
  timeshift_cam_imu: -0.008
"""
CAMERA_INFO = f"height: 480\nwidth: 640\ndistortion_model: plumb_bob\nD: {DISTORTION}\nK: {MATRIX}\n---\n"
SPLIT = "id\tcamera_l\tdisp\tqw\tqx\tqy\tqz\ttx\tty\ttz\n" + "".join(
    f"{row}\ta/{row}.JPEG\tb/{row}.PNG\t1\t0\t0\t0\t0.5\t0\t1.5\n" for row in range(3)
)
SETTINGS = "quaternion: wxyz\nclasses: [sky, wire]\ncolumns: {x: north}\nrate_hz: 30\nposes: log.csv\n"


def saved(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def poses_in(path):
    return read_pose_log(path, Settings(), None, timed=True)


@pytest.mark.parametrize("form", POSE_FILES)
def test_poses_read_the_same_however_they_were_saved(tmp_path, form):
    log = poses_in(saved(tmp_path, "poses.csv", POSE_FILES[form]))
    np.testing.assert_allclose(log.times_s - 1.7e9, [0.5, 1.5], atol=1e-6)
    assert log.positions.tolist() == [[1.5, -2, 3], [2.5, -2, 3]]
    wxyz = np.roll(log.quaternions, log.order == "xyzw", axis=1)
    assert wxyz.tolist() == [[0.8, 0, 0.6, 0], [0.8, 0, 0, 0.6]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "It is empty"),
        (HEADER, "no rows"),
        (HEADER + ROWS[:-10], "line 3: the row .* has no qy, qz, qw"),
        (HEADER + ROWS.replace("2.5", "2,5"), "line 3: .* has 9 values, not 8"),
        (HEADER + ROWS.replace("2.5", "inf"), "line 3: tx is 'inf'"),
        ((HEADER + ROWS).replace(",", ";").replace("2.5", "1,234"), "line 3: tx is '1,234'"),
        (HEADER + ROWS.replace("1700000001", "1600000001"), "line 3: the time .* out of order"),
        (HEADER.replace("tx", "tx [cm]") + ROWS, "positions in cm"),
        ("t,x,y,z,roll,pitch,yaw,speed\n" + ROWS, "no column for qw, qx, qy, qz"),
        (HEADER.replace("\n", ",x\n") + ROWS, "both 'tx' and 'x'"),
        (HEADER + ROWS.replace("1700000000.5", "40").replace("1700000001.5", "60"), "time_unit"),
        ("1 0 0 0 0 1 0 0 0 0 1 0\n", "TUM's eight"),
        ((HEADER + ROWS).encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_pose_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        poses_in(saved(tmp_path, "poses.csv", text))


def test_tables_past_the_limits_are_refused(tmp_path, monkeypatch):
    path = saved(tmp_path, "poses.csv", HEADER + ROWS)
    monkeypatch.setattr("cosem_bench.data.tables.MAX_ROWS", 1)
    with pytest.raises(InputError, match="limit of 1 rows"):
        poses_in(path)
    with path.open("wb") as file:
        file.truncate(257 << 20)
    with pytest.raises(InputError, match="limit of 256 MB"):
        poses_in(path)


def assert_is_the_camera(camera):
    assert camera.intrinsics_at((640, 480)).tolist() == [400, 410, 320, 240]
    assert camera.intrinsics_at((320, 240)).tolist() == [200, 205, 160, 120]
    assert camera.lens == Lens(tuple(DISTORTION))
    with pytest.raises(InputError, match="do not fit images of 640x360"):
        camera.intrinsics_at((640, 360))


@pytest.mark.parametrize("name", ["camera.yml", "camera.xml", "camera.json"])
def test_camera_files_that_opencv_wrote_read(tmp_path, name):
    storage = cv2.FileStorage(str(tmp_path / name), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", 640)
    storage.write("image_height", 480)
    storage.write("camera_matrix", np.reshape(MATRIX, (3, 3)))
    storage.write("distortion_coefficients", np.array([DISTORTION]))
    storage.release()
    assert_is_the_camera(read_camera(tmp_path / name))


@pytest.mark.parametrize("text", [ROS, "%YAML:1.0\n---\n" + ROS, KALIBR, CAMERA_INFO])
def test_ros_and_kalibr_camera_files_read(tmp_path, text):
    assert_is_the_camera(read_camera(saved(tmp_path, "camera.yaml", text)))


def test_kalibrs_transform_is_from_the_imu_to_the_camera(tmp_path):
    camera = read_camera(saved(tmp_path, "camera.yaml", KALIBR))
    np.testing.assert_allclose(camera.camera_to_body @ [0, 0, 1, 1], [1, 0.1, 0, 1])
    assert camera.time_offset_s == -0.008


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no camera_matrix"),
        (ROS[:70], "not valid YAML"),
        (ROS[: ROS.index("distortion")], "no distortion_coefficients"),
        (ROS.replace("400.0", ".nan"), "camera_matrix is not 9 finite"),
        (ROS.replace("400.0", "-400"), "above 0"),
        (ROS.replace(str(MATRIX), str(np.reshape(MATRIX, (3, 3)).T.tolist())), "Give fx 0 cx"),
        (ROS.replace(", 0]}", "]}"), "4, 5, 8"),
        (KALIBR.replace("pinhole", "omni"), "'omni radtan'"),
        (KALIBR.replace("[0, -1, 0,", "[0, -2, 0,"), "not a rigid transform"),
        ("a: &a [1, 1]\nb: [*a, *a]", "aliases"),
        ("a: !!python/tuple [1, 2]", "not valid YAML"),
        ("[" * 1000, "not valid YAML"),
        (json.dumps([1, 2]), "key: value"),
    ],
)
def test_a_bad_camera_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_camera(saved(tmp_path, "camera.yaml", text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("quaternoin: wxyz", "quaternoin is not a setting"),
        ("axes: ned", "axes: Input should be"),
        ("rate_hz: .nan", "rate_hz"),
        ("poses: ../poses.txt", "not a path inside"),
        ("camera_to_body: [[1, 0], [0]]", "rigid"),
        ("classes: [a, a]", "repeats"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, cause):
    saved(tmp_path, "flight.yaml", text)
    with pytest.raises(InputError, match=cause):
        read_settings(tmp_path, tmp_path)


def test_a_flights_own_mounting_replaces_the_shared_one(tmp_path):
    (tmp_path / "a").mkdir()
    saved(tmp_path, "flight.yaml", "axes: frd\nrate_hz: 5")
    saved(tmp_path, "a/flight.yaml", f"camera_to_body: {np.eye(3).tolist()}")
    merged = read_settings(tmp_path, tmp_path / "a")
    assert (merged.axes, merged.camera_to_body, merged.rate_hz) == (None, np.eye(3).tolist(), 5)


PIECES = [*"\t\n\r ,;:\"'#-.[]{}&*!0e\0é", "", "nan", "1e999", "9" * 400, "null", "!!binary ", "2020-13-45"]
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES)), max_size=4)


def edited(text, changes):
    for share, length, piece in changes:
        place = int(share * len(text))
        text = text[:place] + piece + text[place + length :]
    return text


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=150)
@given(st.sampled_from(list(POSE_FILES.values())), st.sampled_from([ROS, KALIBR, CAMERA_INFO]), edits)
def test_a_mangled_file_is_refused_or_gives_sound_values(scratch, poses, camera, changes):
    with suppress(InputError):
        log = poses_in(saved(scratch, "poses.csv", edited(poses, changes)))
        assert np.isfinite(log.positions).all() and (np.diff(log.times_s) > 0).all()
    with suppress(InputError):
        intrinsics = read_camera(saved(scratch, "c.yaml", edited(camera, changes))).intrinsics_at((640, 480))
        assert np.isfinite(intrinsics).all() and (intrinsics > 0).all()
    with suppress(InputError):
        for flight in read_split_file(saved(scratch, "split.csv", edited(SPLIT, changes))).flights:
            assert all(abs(np.linalg.norm(row.motion[0]) - 1) < 0.03 for row in flight)
    with suppress(InputError):
        saved(scratch, "flight.yaml", edited(SETTINGS, changes))
        assert read_settings(scratch, scratch).quaternion in (None, "wxyz")
