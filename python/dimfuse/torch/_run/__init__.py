"""Compiles the regions, and makes the function that runs them among PyTorch's ops."""
