"""Small modules that all others may use: addresses, choices, paths, progress, threads and lazy imports."""
