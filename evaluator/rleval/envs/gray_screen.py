"""The Atari screen as RLlib turns it gray and resizes it, worked out only where it has changed."""

import math
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

#: In the table of grays. If a colour really is this gray, its frames only take the slow way.
NOT_SEEN = 255
#: OpenCV works on up to this many columns at once, and may round leftover ones differently.
VECTOR = 16
#: Screens are compared this many pixels at a time, as one number.
WORD = 4
#: A set of strips is the bits of one 64-bit number.
MAX_STRIPS = 63


class GrayScreen:
    """Gives exactly OpenCV's gray and area resize of the emulator's colour screen.

    Resizing 160 columns to 64 averages each strip of 5 columns into 2, whatever lies beside it. So
    only the strips that changed since the last call are put side by side and resized. For a width
    that does not divide so evenly, the whole screen is one strip.
    """

    def __init__(self, ale: Any, height: int, width: int) -> None:
        rows, columns = ale.getScreenDims()
        strips = math.gcd(columns, width)
        if width % VECTOR or VECTOR % (width // strips) or strips > MAX_STRIPS:
            strips = 1
        self._ale = ale
        self._strips = strips
        self._screen_columns = np.arange(columns).reshape(strips, -1)
        self._resized_columns = np.arange(width).reshape(strips, -1)
        strip_of_pixel = np.tile(np.repeat(1 << np.arange(strips), columns // strips), rows)
        self._strips_of_word = np.bitwise_or.reduce(strip_of_pixel.reshape(-1, WORD), 1)
        self._columns_of = lru_cache(1024)(self._find_columns)
        #: The last screen, with each pixel as its number in the palette.
        self._last_words: np.ndarray | None = None
        self._resized: np.ndarray = np.zeros((height, width), np.uint8)
        self._gray_of_colour = np.full(256, NOT_SEEN, np.uint8)

    def read(self) -> np.ndarray:
        screen = self._ale.getScreen()
        words = screen.reshape(-1).view(np.uint32)
        changed = self._strips_of_word
        if self._last_words is not None:
            changed = changed[(words != self._last_words).nonzero()]
        self._last_words = words
        if len(changed):
            source, target = self._columns_of(int(np.bitwise_or.reduce(changed)))
            gray = self._gray(screen if source is None else screen.take(source, 1), screen)
            size = len(target), len(self._resized)
            resized = cv2.resize(gray, size, interpolation=cv2.INTER_AREA)
            if source is None:
                self._resized = resized
            else:
                self._resized[:, target] = resized
        return self._resized[:, :, None].copy()

    def _find_columns(self, changed: int) -> tuple[np.ndarray | None, np.ndarray]:
        """These strips' columns on the screen, or None to take it whole; and in the result."""
        strips = [strip for strip in range(self._strips) if changed >> strip & 1]
        if len(strips) > self._strips / 2:  # picking them out would cost more than it saves
            return None, self._resized_columns.ravel()
        strips_per_vector = VECTOR // self._resized_columns.shape[1]
        strips += strips[:1] * (-len(strips) % strips_per_vector)
        return self._screen_columns[strips].ravel(), self._resized_columns[strips].ravel()

    def _gray(self, part: np.ndarray, screen: np.ndarray) -> np.ndarray:
        """The emulator's own gray rounds in another way, and it does not give out its palette.

        So each colour's gray is learned from OpenCV when that colour first appears.
        """
        gray = cv2.LUT(part, self._gray_of_colour)
        if gray.max() < NOT_SEEN:
            return gray
        self._gray_of_colour[screen] = cv2.cvtColor(self._ale.getScreenRGB(), cv2.COLOR_RGB2GRAY)
        return cv2.LUT(part, self._gray_of_colour)
