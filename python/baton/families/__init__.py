"""All that knows a family of transformers' models."""
