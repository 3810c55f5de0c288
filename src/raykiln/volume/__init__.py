"""What ray-marched methods share: fields, the occupancy grid, the hull and the renderer."""
