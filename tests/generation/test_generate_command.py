import json

import pytest
import tokenizers
from harness import failure, report, tinforge
from language_models import Model


@pytest.fixture
def model():
    """With a tokenizer whose tokens are bytes, so that a character may take several."""
    model = Model()
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = alphabet + [f"w{i}" for i in range(44)] + ["<s>"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({w: i for i, w in enumerate(words)}, []))
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 300)]
    )
    tokenizer.save("model/tokenizer.json")
    model.tokenizer = tokenizer
    return model


def test_it_streams_text_up_to_a_stop(model):
    found = report("generate", "model", "Héllo", "--max-tokens", 200)
    ids, tokens = found["prompt_tokens"], found["tokens"]
    assert ids == model.tokenizer.encode("Héllo").ids and found["ending"] == "max_tokens"
    assert tokens == model.logits(ids + tokens[:-1])[-200:].argmax(-1).tolist()
    text = found["text"]
    assert text == model.tokenizer.decode(tokens)
    stop = next(text[i : i + 3] for i in range(5, 200) if text[i : i + 3].isalnum())
    result = tinforge("generate", "model", "Héllo", "--stop", stop, "--stop", text[0] + "never")
    assert (
        result.stdout.splitlines()
        == (text[: text.index(stop)] + "\n").replace("\r", "\n").splitlines()
    )
    assert "tokens per second" in result.stderr


def test_a_seed_repeats_a_sample(model):
    flags = ["--max-tokens", 12, "--temperature", 1.5, "--top-k", 50, "--top-p", 0.9, "--seed"]
    draws = [report("generate", "model", "a", *flags, seed)["tokens"] for seed in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2]


def test_a_chat_template_runs_in_a_sandbox(model):
    assert "no chat template" in failure("generate", "model", "Hi", "--chat")
    template = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}"
    config = {"bos_token": {"content": "<s>"}, "chat_template": template}
    (model.folder / "tokenizer_config.json").write_text(json.dumps(config))
    found = report("generate", "model", "{{ 1 }}", "--chat", "--max-tokens", 1)
    assert found["prompt_tokens"] == model.tokenizer.encode("user: {{ 1 }}").ids
    (model.folder / "chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    assert "unsafe" in failure("generate", "model", "Hi", "--chat")


def test_errors_name_their_cause(model):
    assert "context of 400" in failure("generate", "model", "x" * 400)
    assert "--top-p" in failure("generate", "model", "x", "--top-p", 2, "--temperature", 1, code=2)
    assert "no folder './absent'" in failure("generate", "./absent", "x")
    (model.folder / "tokenizer.json").unlink()
    assert "has no tokenizer.json" in failure("generate", "model", "x")
