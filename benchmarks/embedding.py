"""Computes sentence embeddings with a transformer in ONNX format."""

from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import normalize


def embed_sentences(texts: Sequence[str], model: bytes, tokenizer_json: bytes) -> np.ndarray:
    """Return the normalized mean of each text's token vectors, with shape (texts, dimensions)."""
    import onnxruntime
    import tokenizers

    session = onnxruntime.InferenceSession(model)
    tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json.decode()).compile()

    def embed(text: str) -> np.ndarray:
        tokens = np.array([tokenizer.encode(text, padding=None).ids], np.int64)
        inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
        inputs["token_type_ids"] = np.zeros_like(tokens)
        return session.run(None, inputs)[0][0].mean(axis=0)

    return normalize(np.array([embed(text) for text in texts]))
