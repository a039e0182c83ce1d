"""Divides an ATen graph into our regions and the ops that PyTorch keeps."""
