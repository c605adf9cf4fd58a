"""Work that runs alongside the serving models: the lease, timing, accuracy, layer traces, and atc builds."""
