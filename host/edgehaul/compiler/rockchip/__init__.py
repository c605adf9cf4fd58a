"""Builds `.rknn` models with Rockchip's toolkit."""
