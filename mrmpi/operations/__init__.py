"""What the methods of `Context` and `Dataset` do on each rank."""
