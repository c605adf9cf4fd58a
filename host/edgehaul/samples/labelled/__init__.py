"""Labelled pictures: reads them, scores predictions against them, and judges an accuracy budget."""
