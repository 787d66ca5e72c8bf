"""The file tools that a model is offered."""
