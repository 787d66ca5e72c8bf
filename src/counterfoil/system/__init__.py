"""All that depends on the operating system: files, locks, pipes, processes and signals."""
