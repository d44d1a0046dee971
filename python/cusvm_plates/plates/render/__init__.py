"""Synthetic plates and scenes, for training, tests and demonstrations."""
