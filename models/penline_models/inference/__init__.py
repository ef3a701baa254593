"""The inference engine, which executes the requests of `api.py` on one loaded model."""
