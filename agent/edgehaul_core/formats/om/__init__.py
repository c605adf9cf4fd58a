"""Ascend's offline models, `.om`."""
