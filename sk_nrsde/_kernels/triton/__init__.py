"""Triton kernels. Only `tiling` may be imported before they are needed."""
