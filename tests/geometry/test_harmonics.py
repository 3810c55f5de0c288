import numpy as np
import torch
from scipy.special import sph_harm_y

from raykiln.geometry.harmonics import sh_basis


def test_the_basis_is_scipys_made_real():
    directions = torch.nn.functional.normalize(torch.randn(100, 3, dtype=torch.float64))
    x, y, z = directions.numpy().T
    expected = []
    for degree in range(5):
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), np.arccos(z), np.arctan2(y, x))
            expected.append((value.imag if order < 0 else value.real) * (2**0.5 if order else 1))
    np.testing.assert_allclose(sh_basis(directions, 25).T, expected, atol=1e-10)
