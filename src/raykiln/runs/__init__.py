"""What is kept on disk: tensors and JSON only."""
