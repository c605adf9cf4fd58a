"""Workers: one process for each loaded release, so that a crash, hang or leak costs one worker."""
