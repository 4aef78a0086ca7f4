"""What every kernel runs in: the native entry, the threads and the memory pool."""
