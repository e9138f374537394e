"""Detectors, which flag outliers, and the alarm rule, which turns flags into alarms."""
