"""What the model sees: messages, rounds of calls, and pruning."""
