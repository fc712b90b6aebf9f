import numpy as np
import pytest

from lgmix.errors import InputError
from lgmix.inference.criteria import information_criterion


def test_names_are_taken_in_any_case_and_others_refused():
    posterior = np.full((10, 2), 0.5)
    assert information_criterion("AIC", -5.0, 3, 10, posterior) == 16
    assert information_criterion("ICL", -5.0, 3, 10, posterior) == pytest.approx(
        10 + 3 * np.log(10) + 20 * np.log(2)
    )
    with pytest.raises(InputError, match="no criterion 'dic'"):
        information_criterion("dic", -5.0, 3, 10, posterior)
