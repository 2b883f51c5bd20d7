"""The version, which the package and its model files both report."""

__version__ = "0.3.0"
