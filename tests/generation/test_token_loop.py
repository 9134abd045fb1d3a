import os
import threading

import numpy as np
import pytest
from language_models import VOCABULARY, Model, prompt, softmax

import tinforge


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    model = Model(folder=tmp_path_factory.mktemp("model"))
    device = os.environ.get("TINFORGE_DEVICE", "cpu")
    return model, tinforge.open_generator(model.folder, device=device, cache_mode="off")


def assert_greedy(model, sequence, count):
    assert sequence[-count:] == model.logits(sequence[:-1])[-count:].argmax(-1).tolist()


def test_a_batch_of_unlike_prompts_equals_each_alone(opened):
    model, generator = opened
    prompts = [prompt(length, length) for length in (1, 17, 390, 260, 6)]
    stop = list(generator.generate(prompts[1], max_tokens=5))[-1]
    options = {"max_tokens": 20, "stop_tokens": [stop]}
    batch = generator.generate(prompts, **options)
    steps = list(batch)
    for row, ids in enumerate(prompts):
        alone = list(generator.generate(ids, **options))
        assert [step[row] for step in steps] == alone + [None] * (20 - len(alone))
        assert_greedy(model, ids + alone, len(alone))
    assert batch.ending[:3] == ["max_tokens", "stop_token", "context_full"]
    assert len(batch.sequence[2]) == generator.context_length == 400


def test_a_conversation_goes_on_from_its_cache(opened):
    model, generator = opened
    prompts = [prompt(3), prompt(30, 1)]
    stop = list(generator.generate(prompts[0], max_tokens=2))[-1]
    talk = generator.generate(prompts, max_tokens=9, stop_tokens=[stop])
    list(talk)
    for more in ([prompt(70, 2), []], [], [[5], prompt(200, 3)]):
        talk.extend(more, max_tokens=10)
        # The last steps are left unread.
        for _ in range(6):
            next(talk)
        for sequence in talk.sequence:
            assert_greedy(model, sequence, 6)
    before = talk.sequence
    with pytest.raises(tinforge.InputError, match=r"conversation has .* context of 400"):
        talk.extend([[1], prompt(200)])
    assert talk.sequence == before and len(list(talk)) == 4


def test_cancelling(opened):
    model, generator = opened
    generation = generator.generate(prompt(4))
    tokens = [next(generation), next(generation)]
    thread = threading.Thread(target=generation.cancel)
    thread.start()
    thread.join()
    assert (generation.ending, list(generation)) == ("cancelled", [])
    tokens += generation.extend(max_tokens=5)
    assert_greedy(model, prompt(4) + tokens, 7)


def test_generations_run_side_by_side(opened):
    model, generator = opened
    first, second = (generator.generate(prompt(5, seed), max_tokens=8) for seed in (1, 2))
    assert len(list(zip(first, second, strict=True))) == 8
    assert_greedy(model, first.sequence, 8)
    assert_greedy(model, second.sequence, 8)


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1), (5, 1), (0, 0.6), (12, 0.7)])
def test_sampling_follows_its_distribution(opened, top_k, top_p):
    model, generator = opened
    rows, temperature = 1500, 0.5
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": 1}
    generation = generator.generate([[7]] * rows, max_tokens=2, **options)
    steps = np.array(list(generation))

    def chances_after(ids):
        logits = model.logits(ids)[-1] / temperature
        order = np.argsort(-logits)[: top_k or None]
        shares = softmax(logits[order])
        kept = order[np.cumsum(shares) - shares < top_p]
        return np.bincount(kept, softmax(logits[kept]), VOCABULARY)

    first = chances_after([7])
    second = sum(first[token] * chances_after([7, token]) for token in np.flatnonzero(first))
    for tokens, chances in zip(steps, (first, second), strict=True):
        assert chances[tokens].all()
        counts, expected = np.bincount(tokens, minlength=VOCABULARY), rows * chances
        assert (abs(counts - expected) < 5 * np.sqrt(expected) + 3).all()
    alone = generator.generate([7], max_tokens=2, **options | {"seed": 4})
    assert list(alone) == steps[:, 3].tolist()


def test_without_a_seed_draws_differ_and_a_cold_one_is_greedy(opened):
    _, generator = opened
    draws = [list(generator.generate([7], max_tokens=20, temperature=2)) for _ in range(2)]
    assert draws[0] != draws[1]
    greedy = list(generator.generate([7], max_tokens=9))
    for options in ({"temperature": 1e-60}, {"temperature": 1, "top_p": 1e-60}):
        assert list(generator.generate([7], max_tokens=9, **options)) == greedy


@pytest.mark.parametrize(
    ("ids", "options", "cause"),
    [
        (prompt(400), {}, "prompt has 400 tokens.*context of 400"),
        ([], {}, "at least one token"),
        ([[1], []], {}, "at least one token"),
        ([VOCABULARY], {}, f"token {VOCABULARY} is not among"),
        ([-1], {}, "token -1"),
        ("text", {}, "list of ids, not str"),
        ([1.5], {}, "whole number"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"max_tokens": -1}, "max_tokens"),
        ([1], {"features": np.ones((2, 2))}, "takes no features"),
    ],
)
def test_bad_requests(opened, ids, options, cause):
    with pytest.raises(tinforge.InputError, match=cause):
        opened[1].generate(ids, **options)


def test_the_cache_is_sized_for_the_request_or_refused():
    model = Model(max_position_embeddings=2**40)
    generator = tinforge.open_generator(model.folder, optimization_level=0)
    with pytest.raises(
        tinforge.DeviceError, match=r"cache for a sequence of \d+ tokens needs .*GiB"
    ):
        generator.generate([1], max_tokens=2**39)
    generation = generator.generate([1], max_tokens=63)
    assert len(list(generation)) == 63
    assert generation.cache_bytes == 64 * 2 * 2 * 2 * 32 * 4


@pytest.mark.parametrize("options", [{}, {"temperature": 1}, {"temperature": 1, "top_k": 3}])
def test_logits_that_are_not_finite_are_an_error(options):
    model = Model()
    model.weights["lm_head.weight"][200, 0] = np.nan
    model.save()
    generation = tinforge.open_generator(model.folder, optimization_level=0).generate(
        [1], **options
    )
    with pytest.raises(tinforge.InputError, match="not finite"):
        next(generation)
    assert generation.ending == "failed"


def test_the_configuration_gives_stop_tokens_and_suppressed_ones():
    model = Model(eos_token_id=0)
    order = np.argsort(-model.logits([1])[-1]).tolist()
    lists = f'"suppress_tokens": {order[:1]}, "begin_suppress_tokens": {order[1:2]}'
    text = f'{{"eos_token_id": [0, {order[2]}], {lists}}}'
    (model.folder / "generation_config.json").write_text(text, encoding="utf-8-sig")
    assert list(tinforge.open_generator(model.folder).generate([1])) == [order[2]]
