"""Generator of the published message schemas."""
