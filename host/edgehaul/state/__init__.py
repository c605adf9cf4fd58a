"""What the host keeps on its disk: its home, databases, caches and scratch folders."""
