"""The simulated plant and the demo runner."""
