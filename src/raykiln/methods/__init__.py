"""The ways of learning a scene: a folder for each, and a registry of them."""
