"""Making devices run the models that a fleet file lists."""
