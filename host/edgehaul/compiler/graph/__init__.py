"""The model that is being rewritten, and what every rewrite asks of it: nodes, names, constants and shapes."""
