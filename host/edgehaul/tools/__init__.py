"""Functions behind the commands that work on files: compile, convert, inspect, run on samples, and the examples."""
