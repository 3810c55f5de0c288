"""The public verbs: the only place that wires the parts together."""
