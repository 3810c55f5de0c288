"""NeuS: a signed distance on a hash grid, for clean surfaces."""
