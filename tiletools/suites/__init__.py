"""The pytest plugin: a kernel library's tests on a machine with no GPU. See docs/pytest.md."""
