"""Parameter groups, and the optimisers that step them."""
