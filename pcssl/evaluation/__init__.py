"""Metrics, and probes of a frozen encoder."""
