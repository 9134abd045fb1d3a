"""Downloads all-MiniLM-L6-v2 as ONNX, and ranks sentences by their likeness to the first."""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tinforge

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A man is playing the guitar.",
    "Someone strums a few chords on stage while the audience sings along.",
    "Bake the bread for forty minutes.",
]

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.enable_padding()
tokens = tokenizer.encode_batch(SENTENCES)
ids = np.array([sentence.ids for sentence in tokens])
mask = np.array([sentence.attention_mask for sentence in tokens])

engine = tinforge.open_engine(hf_hub_download(MODEL, "onnx/model.onnx"))
outputs = engine.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})

vectors = (outputs["last_hidden_state"] * mask[..., None]).sum(1)
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
for sentence, likeness in zip(SENTENCES, vectors @ vectors[0], strict=True):
    print(f"{likeness:5.2f}  {sentence}")
