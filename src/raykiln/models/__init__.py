"""Fields, samplers, and the models that join them."""
