import math

import pytest

from bvmjax.report.formats import sample_size, with_error


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.94931, 0.00163, "0.9493(16)"),
        (-0.0011581, 6.2e-5, "-0.001158(62)"),
        (-2.164e-8, 2.8e-9, "-2.16(28)e-8"),
        (3e-10, 2.8e-9, "0.3(28)e-9"),
        (0.0, 0.0016, "0.0000(16)"),
        (5432.0, 120.0, "5.43(12)e3"),
        (1.0, 0.0, "1"),
        (math.nan, math.nan, "nan"),
    ],
)
def test_an_estimate_is_written_to_the_digits_of_its_error(value, error, text):
    assert with_error(value, error) == text


def testsample_sizes_are_short_and_exact():
    assert list(map(sample_size, [100, 1000, 1500, 10**15])) == ["100", "1e3", "1500", "1e15"]
