"""One module for each suite. Each defines `run_suite(harness)`."""
