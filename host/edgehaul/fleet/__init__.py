"""Work on many devices: fleet files and `apply` here, and rollouts, monitoring and the dashboard in the folders."""
