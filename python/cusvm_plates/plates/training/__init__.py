"""Trains the plate reader."""
