"""The alarms that the engine adds to a detector's: operating modes and silence."""
