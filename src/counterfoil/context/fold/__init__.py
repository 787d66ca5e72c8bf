"""The pure fold from events to the messages that a model sees."""
