"""What the model saw at any earlier step, for observers."""
