"""Finds a model's folder, for `open_generator` and, as a script, for `tinforge generate`."""

import glob
import os
import re
import sys

_SMALL_FILES = ["*.json", "*.jinja"]
# The first of these that a repository has is downloaded.
_WEIGHTS = [
    "model.safetensors",
    "model-*.safetensors",
    "decoder_model_merged.onnx*",
    "model.onnx*",
    "onnx/decoder_model_merged.onnx*",
    "onnx/model.onnx*",
]


def find_folder(model: str) -> str:
    """`model` if it exists, or else the download of that name from Hugging Face. Raises OSError."""
    if os.path.exists(model):
        return model
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model) or os.path.isdir(os.path.dirname(model)):
        raise OSError(f"there is no folder '{model}'")
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise OSError(
            f"there is no folder '{model}', and a name on Hugging Face needs the extra "
            f"tinforge[text] ({error})"
        ) from error
    try:
        folder = snapshot_download(model, allow_patterns=_SMALL_FILES)
        for pattern in _WEIGHTS:
            patterns = [pattern, pattern.replace("decoder_model_merged", "encoder_model")]
            snapshot_download(model, revision=os.path.basename(folder), allow_patterns=patterns)
            if glob.glob(pattern, root_dir=folder):
                break
    except Exception as error:  # Its errors come from several packages.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise OSError(
            f"there is no folder '{model}', and it cannot be had from Hugging Face: {cause}"
        ) from error
    return folder


if __name__ == "__main__":
    from tinforge_channel import reporting, send

    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with reporting("cannot open the model"):
        send(find_folder(sys.argv[1]))
