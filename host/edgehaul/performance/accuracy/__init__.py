"""Accuracy on labelled pictures, measured on the device."""
