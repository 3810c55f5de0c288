"""Drawing training batches from the photos: rays, or whole images."""
