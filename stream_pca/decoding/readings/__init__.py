"""Decodes messages that hold readings of single features, such as tags and ticks."""
