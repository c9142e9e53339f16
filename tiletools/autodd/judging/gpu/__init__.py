"""Judges candidates on a GPU. That is for the kernels that the simulator cannot finish, and for the sanitizer."""
