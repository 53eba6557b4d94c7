"""A video's frames, by number."""

import hashlib
import os
import threading
from collections import OrderedDict
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np

from cosem_bench.data.images import MAX_PIXELS
from cosem_bench.data.prefetch import MAX_THREADS
from cosem_bench.data.tables import MAX_ROWS
from cosem_bench.errors import InputError

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")
SIGNATURES = (b"ftyp", b"moov", b"mdat", b"wide", b"RIFF", b"\x1a\x45\xdf\xa3")
"""Of those containers. FFmpeg would also open a playlist, which names other files."""

KEPT_FRAMES = 3 * MAX_THREADS
"""Threads ask slightly out of order, and going back means decoding from a key frame."""
SEEK_BEYOND = 100  # frames; nearer ones are quicker to decode through

# OpenCV reads this once, on its first use of FFmpeg. Faults are raised here instead of printed.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")


class Video:
    """Any thread may ask for any frame. Asking in order decodes each frame once."""

    _in_use: ClassVar[list["Video"]] = []  # only the last two hold a decoder, however many are open
    _lock = threading.Lock()

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            head = file.read(1 << 20)
        self.digest = hashlib.sha256(head + b"%d" % path.stat().st_size).digest()
        if not any(signature in head[:8] for signature in SIGNATURES):
            raise InputError(f"{path} is not an MP4, MOV, AVI, MKV or WebM video. Replace the file.")
        self._capture = self._open()
        self.size = (
            int(self._capture.get(cv2.CAP_PROP_FRAME_WIDTH)),
            int(self._capture.get(cv2.CAP_PROP_FRAME_HEIGHT)),
        )
        if self.size[0] * self.size[1] > MAX_PIXELS:
            raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels a frame. Scale it down.")
        # AVI does not store when a frame is shown, so after a seek nothing tells which frame came.
        self._can_seek = not head.startswith(b"RIFF")
        self.times_s = self._scan()
        self._capture.release()
        self._next = 0
        self._kept: OrderedDict[int, np.ndarray] = OrderedDict()

    def frame(self, index: int) -> np.ndarray:
        """(H, W, 3) uint8 RGB."""
        with self._lock:
            self._in_use[:] = [*(video for video in self._in_use if video is not self), self]
            if len(self._in_use) > 2:
                idle = self._in_use.pop(0)
                idle._capture.release()
                idle._kept.clear()
            if index not in self._kept:
                self._decode_up_to(index)
            bgr = self._kept[index]
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)

    def _open(self) -> cv2.VideoCapture:
        logging = getattr(getattr(cv2, "utils", None), "logging", cv2)  # where it lives since OpenCV 4.11
        level = logging.getLogLevel()
        logging.setLogLevel(0)
        try:
            capture = cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG)
        finally:
            logging.setLogLevel(level)
        if not capture.isOpened():
            raise InputError(f"{self.path} cannot be opened; it may be cut short. Replace the file.")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
        return capture

    def _scan(self) -> np.ndarray:
        """Each frame's time. The packets give them without decoding, except in older OpenCV."""
        declared, rate_hz = map(self._capture.get, (cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FPS))
        self._capture.set(cv2.CAP_PROP_FORMAT, -1)
        times_s = self._times_s(self._capture)
        if not (np.diff(times_s) > 0).all():
            times_s = self._times_s(self._open())
        count = len(times_s)
        if not rate_hz > 0 or not count or max(count, times_s[-1] * rate_hz + 1) < 0.98 * declared - 1:
            raise InputError(
                f"{self.path} is cut short, with {count} of {declared:.0f} frames. Replace it; if it plays "
                "to its end, copy it with: ffmpeg -i VIDEO -c copy whole.mp4"
            )
        if (np.diff(times_s) > 0).all():
            return times_s[times_s >= 0]
        self._can_seek = False
        return np.arange(count) / rate_hz

    def _times_s(self, capture: cv2.VideoCapture) -> np.ndarray:
        stamps_ms: list[float] = []
        while capture.grab():
            stamps_ms.append(capture.get(cv2.CAP_PROP_POS_MSEC))
            if len(stamps_ms) > MAX_ROWS:
                raise InputError(f"{self.path} is over the limit of {MAX_ROWS:,} frames. Divide it.")
        return np.sort(stamps_ms) / 1000

    def _decode_up_to(self, index: int) -> None:
        first = max(index - MAX_THREADS, 0)
        if index < self._next or not self._capture.isOpened():
            self._capture, self._next = self._open(), 0
        if self._can_seek and first - self._next > SEEK_BEYOND:
            self._seek(first)
        while self._next <= index:
            decoded, image = self._capture.read() if self._next >= first else (self._capture.grab(), None)
            if not decoded:
                raise InputError(f"{self.path} cannot be decoded at frame {self._next}. Replace the file.")
            if image is not None:
                self._kept[self._next] = image
                self._kept.move_to_end(self._next)
                if len(self._kept) > KEPT_FRAMES:
                    self._kept.popitem(last=False)
            self._next += 1

    def _seek(self, index: int) -> None:
        """Seeking is inexact, so aim early and learn from the frame's time where it landed."""
        self._capture.set(cv2.CAP_PROP_POS_MSEC, 1000 * self.times_s[index - SEEK_BEYOND // 10])
        if self._capture.grab():
            gaps_s = np.abs(self.times_s - self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
            if gaps_s.min() < 1e-4 and gaps_s.argmin() < index:
                self._next = int(gaps_s.argmin()) + 1
                return
        self._capture, self._next = self._open(), 0
