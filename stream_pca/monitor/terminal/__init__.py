"""Terminal and plain-text views."""
