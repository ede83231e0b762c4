"""Forecasts of many series, one and four steps ahead, with outcomes fed back."""
