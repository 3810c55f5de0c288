"""Image metrics and the protocol that applies them."""
