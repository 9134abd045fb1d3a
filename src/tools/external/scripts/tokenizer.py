"""Text to tokens and back, for `tinforge generate`. The argument is the model's folder.

The first message holds a prompt, and is answered with its ids. Each later one holds a token, or
nothing at the end, and is answered with the text that is now certain.
"""

import datetime
import json
import sys
from pathlib import Path
from typing import Any

from tinforge_channel import Failure, messages, reporting, require, send

_EXTRA = "(of the extra tinforge[text])"


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def load_tokenizer(folder: Path) -> Any:
    path = folder / "tokenizer.json"
    if not path.is_file():
        raise Failure(f"'{folder}' has no tokenizer.json")
    tokenizers = require("tokenizers", "generating text", f"tokenizers {_EXTRA}")
    tokenizer = tokenizers.Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _template(folder: Path, config: dict[str, Any]) -> str:
    if (folder / "chat_template.jinja").is_file():
        return (folder / "chat_template.jinja").read_text(encoding="utf-8-sig")
    template = config.get("chat_template")
    if isinstance(template, list):
        template = {one["name"]: one["template"] for one in template}.get("default")
    if not template:
        raise Failure(f"'{folder}' has no chat template, which --chat needs")
    return template


def _refuse(message: str) -> None:
    raise Failure(f"the chat template refuses this conversation: {message}")


def as_chat(folder: Path, prompt: str) -> str:
    """A template is a stranger's program, so it runs in Jinja's sandbox."""
    config = _read(folder / "special_tokens_map.json") | _read(folder / "tokenizer_config.json")
    template = _template(folder, config)
    sandbox = require("jinja2.sandbox", "--chat", f"jinja2 {_EXTRA}")
    jinja = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False, **how})
    special = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in config.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }
    return jinja.from_string(template).render(
        messages=[{"role": "user", "content": prompt}],
        add_generation_prompt=True,
        raise_exception=_refuse,
        strftime_now=lambda form: datetime.datetime.now().strftime(form),
        **special,
    )


class Detokenizer:
    """A token may hold part of a character, and its text may depend on the tokens before it."""

    def __init__(self, tokenizer: Any, before: list[int]) -> None:
        self._decode = tokenizer.decode
        self._shown = before[-8:]
        self._waiting: list[int] = []

    def add(self, token: int | None) -> str:
        if token is not None:
            self._waiting.append(token)
        text = self._decode(self._shown + self._waiting)[len(self._decode(self._shown)) :]
        if token is not None and (not text or text.endswith("\ufffd")):
            return ""
        self._shown, self._waiting = self._waiting, []
        return text


def main() -> None:
    folder = Path(sys.argv[1])
    incoming = messages()
    with reporting("cannot tokenise"):
        request = json.loads(next(incoming)[0])
        tokenizer = load_tokenizer(folder)
        prompt = as_chat(folder, request["prompt"]) if request["chat"] else request["prompt"]
        # A template writes the special tokens itself.
        ids = tokenizer.encode(prompt, add_special_tokens=not request["chat"]).ids
        send(json.dumps(ids))
        is_answer = request["chat"] or _read(folder / "config.json").get("is_encoder_decoder")
        detokenizer = Detokenizer(tokenizer, [] if is_answer else ids)
        for token, _ in incoming:
            send(detokenizer.add(int(token) if token else None))


if __name__ == "__main__":
    main()
