"""`flight.yaml`: what a flight's other files cannot say about themselves."""

from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cosem_bench.data.motion import rigid_transform
from cosem_bench.data.storage import inside, read_text
from cosem_bench.errors import InputError

SETTINGS_FILE = "flight.yaml"
MAX_YAML_BYTES = 1 << 20

Order = Literal["xyzw", "wxyz"]
Direction = Literal["body_to_world", "world_to_body"]
Axes = Literal["camera", "frd", "flu", "opengl", "frd_down", "flu_down"]
Positive = Annotated[float, Field(gt=1e-9, lt=1e9)]


class Settings(BaseModel):
    """Every key is optional; docs/data.md gives the defaults."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    images: str | None = None
    poses: str | None = None
    camera: str | None = None
    times: str | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    quaternion: Order | None = None
    direction: Direction = "body_to_world"
    axes: Axes | None = None
    camera_to_body: list[list[float]] | None = None
    check_poses: bool = True
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    time_offset_s: float | None = None
    rate_hz: Positive | None = None
    skip_frames_without_pose: bool = False
    classes: Annotated[list[str], Field(min_length=1, max_length=255)] | None = None
    thin_classes: list[str] = Field(default_factory=list)
    depth_unit_m: Positive | None = None
    depth_is: Literal["planar", "range"] = "planar"
    max_depth_m: Positive = 80.0


def read_settings(root: Path, folder: Path) -> Settings:
    """The settings in `folder`, over those of each folder above it up to `root`."""
    values: dict[str, Any] = {}
    for place in (*reversed(folder.relative_to(root).parents), folder.relative_to(root)):
        path = root / place / SETTINGS_FILE
        if path.exists():
            nearer = _read_one(path).model_dump(exclude_unset=True)
            if "axes" in nearer or "camera_to_body" in nearer:  # two ways to say one thing
                values |= {"axes": None, "camera_to_body": None}
            values |= nearer
    return Settings(**values)


def _read_one(path: Path) -> Settings:
    try:
        settings = Settings.model_validate(parse_yaml(read_text(path, MAX_YAML_BYTES), path))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            known = ", ".join(Settings.model_fields)
            raise InputError(f"{path}: {key} is not a setting. Use these: {known}.") from error
        raise InputError(f"{path}: {key}: {first['msg']}. Mend that line.") from error
    if settings.camera_to_body is not None:
        if settings.axes:
            raise InputError(f"{path} gives both axes and camera_to_body. Keep one of them.")
        rigid_transform(settings.camera_to_body, f"{path}: camera_to_body")
    if settings.classes and len(set(settings.classes)) < len(settings.classes):
        raise InputError(f"{path}: classes repeats a name. Give each class its own.")
    for name in (settings.images, settings.poses, settings.camera, settings.times):
        if name is not None:
            inside(name, str(path))
    return settings


class _Loader(yaml.SafeLoader):
    """Reads OpenCV's tagged matrices as mappings, and refuses aliases, which can expand without bound."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not read; write the value out")
        return super().compose_node(parent, index)


_Loader.add_multi_constructor(
    "tag:yaml.org,2002:opencv-", lambda loader, _, node: loader.construct_mapping(node, deep=True)
)


def parse_yaml(text: str, path: Path) -> dict[Any, Any]:
    if text.startswith("%YAML"):  # OpenCV's "%YAML:1.0" is not YAML
        text = "#" + text
    try:
        content = yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError, AttributeError, KeyError, IndexError) as error:
        raise InputError(
            f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}. Mend it."
        ) from error
    if not isinstance(content, dict | None):
        raise InputError(f"{path} does not hold lines of 'key: value'. Check that it is the right file.")
    return content or {}
