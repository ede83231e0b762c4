"""Alarms without a target, on text, and around another model, beside their peers."""
