"""Whether two entries for one pair agree, to within the rounding of whatever wrote them."""

from typing import NoReturn

import numpy as np

from gpudr._algorithms.pairwise.outliers import similarity_rounding, typical_of

# Distances from float32 dot products have errors of this share of the table's scale, squared.
DOT_PRODUCT_ERROR = 4e-6
RELATIVE_ERROR = 1e-3  # that any two entries may have
LISTED_PAIRS = 10  # in one message

_SCALE_PER_MEDIAN = 10
_DIGIT_ERROR = 0.01  # of a last decimal digit, once it has been read as a binary number
_COARSEST_DIGIT = 0.05  # as a share of its entry


class Rounding:
    """Measured against the usual entry of a `sample`, since one far point would set the largest."""

    def __init__(self, sample: np.ndarray) -> None:
        self.scale = _SCALE_PER_MEDIAN * typical_of(sample)
        self.near_zero = max(DOT_PRODUCT_ERROR * self.scale, similarity_rounding(sample))

    def disagree(self, a: np.ndarray, b: np.ndarray, scale: float) -> np.ndarray:
        """Whether entries differ by more than dot products or last decimal digits do."""
        both_near_zero = np.maximum(a, b) <= self.near_zero
        a, b = a.astype(np.float64) / scale, b.astype(np.float64) / scale
        gap = np.abs(a - b)
        is_close = gap <= RELATIVE_ERROR * np.abs(a)
        as_products = gap * (np.abs(a) + np.abs(b)) <= DOT_PRODUCT_ERROR
        digit = 10.0 ** np.round(np.log10(gap * scale)) / scale
        is_one_digit = np.abs(gap / digit - 1) < _DIGIT_ERROR
        is_last_digit = np.abs(a / digit - np.round(a / digit)) < _DIGIT_ERROR
        is_slight = (gap < _COARSEST_DIGIT * np.maximum(a, b)) | (gap <= RELATIVE_ERROR)
        as_digits = is_one_digit & is_last_digit & is_slight
        return ~(both_near_zero | is_close | as_products | as_digits)


def refuse_disagreements(problem: str, pairs: list[str], remedy: str) -> NoReturn:
    more = "; and more" if len(pairs) > LISTED_PAIRS else ""
    raise ValueError(f"{problem} {'; '.join(pairs[:LISTED_PAIRS])}{more}. {remedy}")
