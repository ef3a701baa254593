"""Credential detection, and the gate that redacts every request and training job."""
