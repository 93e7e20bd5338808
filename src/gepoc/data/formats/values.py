"""Judges a slice by its values, since a header can be wrong about what they are.

Each rule looks for the mark of one fault. None asks for air or soft tissue, which a crop may lack.
"""

import math

import numpy as np

from gepoc.data.formats.reader import AIR_HU, WHITE, Frame, Units

# Raise it whenever a slice would be judged in another way: verdicts are cached.
VALUES_VERSION = 1
SAMPLE_SIDE = 64
# A share of the pixels that noise, a marker or a speck of metal does not reach.
TRACE = 0.005
# In HU. Scanners fill the corners with values below air, and 12 bits end at 3071.
BELOW_AIR, ABOVE_LUNG, ABOVE_12_BITS = -1500, -300, 3072
# What is commonly added to HU, so that a picture can hold them.
USUAL_OFFSETS = (1024, 32768)


class Values:
    """A sorted sample of a frame's pixels, without its declared padding."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        grid = tuple(slice(None, None, -(-side // SAMPLE_SIDE)) for side in frame.pixels.shape[:2])
        sample = frame.pixels[grid]
        if frame.padding is not None and not frame.padding[grid].all():
            sample = sample[~frame.padding[grid]]
        self._sorted = np.sort(sample.astype(np.float32, copy=False), axis=None)

    def share(self, low: float = -math.inf, high: float = math.inf) -> float:
        """From `low` up to, but not including, `high`."""
        start, end = self._sorted.searchsorted(np.array((low, high), np.float32)).tolist()
        return (end - start) / len(self._sorted)

    def span(self) -> tuple[float, float] | None:
        """The darkest and brightest value but for specks; None if the slice is blank."""
        if self._is_blank():
            return None
        if self._frame.pixels.ndim == 3:  # no scanner's values are in colour
            return 0, WHITE
        specks = len(self._sorted) // 1000
        return float(self._sorted[specks]), float(self._sorted[-1 - specks])

    def fault(self) -> str | None:
        """Why they are not what the frame's units say."""
        if self._frame.fault or self._sorted[0] == self._sorted[-1]:
            return self._frame.fault
        if self._frame.units == Units.GREY:
            offset = next(filter(self._is_ct_plus, USUAL_OFFSETS), None)
            return None if offset is None else f"it seems to hold HU + {offset}"
        if self._wraps_around():
            return "air and fat read above +3000 HU, as when signed values are marked unsigned"
        if self.share(ABOVE_12_BITS) > 0.5 or self._lacks_its_intercept():
            return "the values are too high, as when the intercept or offset is lost"
        if self._is_too_low():
            return "the values are too low, as when the intercept or offset is applied twice"
        if self._lacks_soft_tissue():
            return "the body has no soft tissue, as when the slope is wrong"
        if (self._sorted[0], self._sorted[-1]) == (0, 255) and self.share(high=1) > 0.1:
            return "the values run from 0 to 255, as in a picture that is already windowed"
        return None

    def _is_blank(self) -> bool:
        frame = self._frame
        floor = AIR_HU if frame.units == Units.HOUNSFIELD else 0
        if self._sorted[-1] > max(floor, self._sorted[0]):
            return False
        pixels = frame.pixels if frame.padding is None else frame.pixels[~frame.padding]
        return bool(not pixels.size or pixels.max() <= max(floor, pixels.min()))

    def _wraps_around(self) -> bool:
        # Metal has edges, which would fill the gap below.
        at_12_bits = self.share(ABOVE_12_BITS, 4096) > max(TRACE, 4 * self.share(2048, 3000))
        return bool(at_12_bits and self._sorted[0] >= 0) or self.share(2**15) > TRACE

    def _lacks_its_intercept(self) -> bool:
        if self._frame.intercept <= AIR_HU or self.share(BELOW_AIR, ABOVE_LUNG) > TRACE:
            return False
        # Fat and soft tissue then make one narrow peak near 1024, whereas bone spreads widely.
        peak, dense = self.share(850, 1175), self.share(500)
        # Air and lung would lie on either side of true muscle. Beside that, bone is more likely.
        has_muscle = self.share(45, 110) > self.share(ABOVE_LUNG, 500) / 3
        is_peaked = peak > max(0.04, dense * (0.75 if has_muscle else 0.45))
        return is_peaked or self.share(BELOW_AIR, 800) < TRACE * dense

    def _is_too_low(self) -> bool:
        below_air = self.share(high=BELOW_AIR)
        if below_air < 0.1:
            return False
        # A filling has one value, and leaves the body as it is.
        varies = below_air - self.share(high=float(self._sorted[0]) + 1) > 0.1
        body = self.share(-850)
        return varies or (below_air > 0.3 and body > TRACE and self.share(-200, 150) < body / 4)

    def _lacks_soft_tissue(self) -> bool:
        body = self.share(ABOVE_LUNG)
        if not 0.1 < body < 0.95 or self.share(ABOVE_LUNG, 300) > body / 8:
            return False
        return len(np.unique(self._sorted)) > 16  # or it is a drawing

    def _is_ct_plus(self, offset: int) -> bool:
        def share(low: float, high: float = math.inf) -> float:
            return self.share(offset + low, offset + high)

        air, tissue = share(-1100, -700), share(-200, 200)
        is_two_peaked = min(air, tissue) > max(0.03, share(-600, -300))
        return is_two_peaked and share(ABOVE_12_BITS) < TRACE
