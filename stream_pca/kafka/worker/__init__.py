"""The Faust app and its stream tasks."""
