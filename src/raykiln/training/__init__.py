"""The training loop, and the run that it saves. It knows protocols, never a method."""
