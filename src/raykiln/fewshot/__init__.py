"""Few-shot recognition: tasks drawn from folders of classes, and two learners.

Shapes use T for tasks, n for a task's images, and C, H, W for an image or its features.
"""
