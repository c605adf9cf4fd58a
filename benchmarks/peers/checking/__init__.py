"""The mutation benchmark of the check: real models, wrong copies of them, and sound builds."""
