"""Kernel PCA: classical scaling of the inner products that a kernel gives."""
