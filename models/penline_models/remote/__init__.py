"""The back end for a vLLM or llama.cpp server. It imports no torch."""
