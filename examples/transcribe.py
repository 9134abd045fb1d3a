"""Transcribes up to 30 seconds of speech: transcribe.py SPEECH.wav [MODEL] [LANGUAGE]

It needs the extra tinforge[text]. The file holds 16-bit samples at 16 kHz.
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import tinforge

RATE, SECONDS, WINDOW, HOP = 16000, 30, 400, 160


def read_speech(path: str) -> np.ndarray:
    with wave.open(path) as file:
        if (file.getframerate(), file.getsampwidth()) != (RATE, 2):
            sys.exit(f"{path} does not hold 16-bit samples at 16 kHz")
        if file.getnframes() > SECONDS * RATE:
            sys.exit(f"{path} is longer than {SECONDS} seconds")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return samples.reshape(-1, file.getnchannels()).mean(1) / 32768


def mel_filters(bins: int) -> np.ndarray:
    """Triangles of equal area on Slaney's scale: linear up to 1 kHz, and then logarithmic."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / growth, bins + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(growth * (mels - 15)))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = [edges[i : i + 3] for i in range(bins)]
    return np.array([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners])


def log_mel(samples: np.ndarray, bins: int) -> np.ndarray:
    padded = np.pad(np.pad(samples, (0, SECONDS * RATE - len(samples))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:-1]
    power = abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters(bins) @ power.T, 1e-10))
    return (np.maximum(levels, levels.max() - 8) + 4) / 4


def transcribe(path: str, model: str = "openai/whisper-tiny", language: str = "en") -> str:
    generator = tinforge.open_generator(model)
    folder = Path(generator.folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    bins = json.loads((folder / "config.json").read_bytes())["num_mel_bins"]
    words = ["startoftranscript", language, "transcribe", "notimestamps"]
    prompt = [tokenizer.token_to_id(f"<|{word}|>") for word in words]
    if None in prompt:
        sys.exit(f"the model does not know the language '{language}'")
    tokens = generator.generate(prompt, features=log_mel(read_speech(path), bins), max_tokens=444)
    return tokenizer.decode(list(tokens)).strip()


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    print(transcribe(*sys.argv[1:]))
