"""Command-line front ends. They parse arguments and print results; other packages do the work."""
