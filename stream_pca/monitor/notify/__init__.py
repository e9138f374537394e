"""Delivery of alerts to a webhook or to Alertmanager."""
