"""What leaves raykiln for other tools: pictures, videos and meshes."""
