import pytest

from wattherd.common.formatting import money


@pytest.mark.parametrize(
    ("amount", "currency", "text"),
    [
        (1204.4, "$", "$1,204"),
        (99.996, "$", "$100"),
        (3.356, "$", "$3.36"),
        (0.0312, "$", "$0.031"),
        (0.0005, "$", "$0.0005"),
        (-1e-9, "$", "$0.00"),
        (-1.5, "$", "-$1.50"),
        (-12.5, "EUR", "-12.50 EUR"),
        (30, "", "30.00"),
        (None, "EUR", "–"),
    ],
)
def test_money_has_the_digits_that_its_size_needs(amount, currency, text):
    assert money(amount, currency) == text
