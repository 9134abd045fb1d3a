"""The models of real_exports.py: pretrained, or small and seeded."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torchvision
import transformers


@dataclass
class Export:
    module: torch.nn.Module
    # Gives the inputs at the first, second or third size.
    inputs: Callable[[int], dict[str, torch.Tensor]]
    # Names for the axes that vary, by input.
    axes: dict[str, dict[int, str]]
    # Whether inputs and outputs after the first two and the first are a key/value cache.
    decodes: bool = False
    # For what only the TorchScript exporter can export.
    needs_legacy: bool = False


class Calling(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def load(kind, name, seeded, **small):
    if seeded:
        return kind(kind.config_class(**small))
    return kind.from_pretrained(name, dtype=torch.float32)


def tokens(*shape):
    return torch.randint(3, 250, shape)


def padded_mask(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, -2:] = 0
    return mask


def decoder(model):
    config = model.config
    layers = config.num_hidden_layers
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    depth = config.hidden_size // config.num_attention_heads

    def step(model, ids, mask, *past):
        cache = transformers.DynamicCache()
        for layer in range(layers):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        output = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True)
        return output.logits, *[x for layer in cache.layers for x in (layer.keys, layer.values)]

    def inputs(size):
        batch, length, past = ((2, 5, 3), (1, 1, 17), (3, 12, 0))[size]
        caches = {f"past{i}": torch.randn(batch, heads, past, depth) for i in range(2 * layers)}
        mask = torch.ones(batch, past + length, dtype=torch.int64)
        return {"ids": tokens(batch, length), "mask": mask, **caches}

    axes = {f"past{i}": {0: "batch", 2: "past"} for i in range(2 * layers)}
    axes |= {"ids": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "total"}}
    return Export(Calling(model, step), inputs, axes, decodes=True)


def gpt2(seeded):
    small = {"n_embd": 64, "n_layer": 2, "n_head": 4, "vocab_size": 256, "initializer_range": 0.2}
    return decoder(load(transformers.GPT2LMHeadModel, "openai-community/gpt2", seeded, **small))


SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


def llama(seeded):
    small = {"num_key_value_heads": 2, "intermediate_size": 96, "vocab_size": 256, **SMALL}
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return decoder(
        load(transformers.LlamaForCausalLM, name, seeded, initializer_range=0.2, **small)
    )


def t5(seeded):
    small = {
        "d_model": 64,
        "d_kv": 16,
        "d_ff": 96,
        "num_layers": 2,
        "num_heads": 4,
        "vocab_size": 256,
    }
    model = load(transformers.T5ForConditionalGeneration, "google-t5/t5-small", seeded, **small)

    def inputs(size):
        batch, source, target = ((2, 9, 4), (1, 40, 1), (3, 5, 21))[size]
        return {
            "ids": tokens(batch, source),
            "mask": padded_mask(batch, source),
            "target": tokens(batch, target),
        }

    source = {0: "batch", 1: "source"}
    return Export(
        Calling(model, lambda m, ids, mask, target: m(ids, mask, target, use_cache=False).logits),
        inputs,
        {"ids": source, "mask": source, "target": {0: "batch", 1: "target"}},
    )


def halves(**settings):
    return {
        f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in settings.items()
    }


def whisper(seeded):
    small = {"d_model": 64, "vocab_size": 256, "max_source_positions": 100, "pad_token_id": 0}
    small |= halves(layers=2, attention_heads=4, ffn_dim=96)
    model = load(
        transformers.WhisperForConditionalGeneration, "openai/whisper-tiny", seeded, **small
    )

    def inputs(size):
        batch, length = ((2, 4), (1, 1), (1, 19))[size]
        frames = 2 * model.config.max_source_positions
        return {"audio": torch.randn(batch, 80, frames), "ids": tokens(batch, length)}

    return Export(
        Calling(
            model,
            lambda m, audio, ids: m(audio, None, ids, torch.ones_like(ids), use_cache=False).logits,
        ),
        inputs,
        {"audio": {0: "batch"}, "ids": {0: "batch", 1: "length"}},
    )


def image_export(model, call, *shapes):
    return Export(
        Calling(model, call),
        lambda size: {"image": torch.randn(shapes[size])},
        {"image": {0: "batch", 2: "height", 3: "width"}},
    )


def detr(seeded):
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    small = {"d_model": 64, "num_queries": 10, "backbone_config": backbone}
    small |= halves(layers=2, attention_heads=4, ffn_dim=96)
    model = load(transformers.DetrForObjectDetection, "facebook/detr-resnet-50", seeded, **small)
    shapes = (2, 3, 160, 192), (1, 3, 97, 225), (1, 3, 256, 130)
    return image_export(model, lambda m, image: m(image)[:2], *shapes)


def dinov2(seeded):
    model = load(transformers.Dinov2Model, "facebook/dinov2-small", seeded, **SMALL)
    shapes = (2, 3, 112, 154), (1, 3, 224, 224), (1, 3, 70, 266)
    return image_export(model, lambda m, image: m(image).last_hidden_state, *shapes)


def wav2vec2(seeded):
    small = {"intermediate_size": 96, "conv_dim": (32,) * 7, **SMALL}
    model = load(transformers.Wav2Vec2ForCTC, "facebook/wav2vec2-base-960h", seeded, **small)
    return Export(
        Calling(model, lambda m, audio: m(audio).logits),
        lambda size: {"audio": torch.randn(((2, 8000), (1, 3001), (1, 24000))[size])},
        {"audio": {0: "batch", 1: "samples"}},
    )


def unet(_seeded):
    import diffusers

    model = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 64),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=32,
        layers_per_block=1,
    )

    def inputs(size):
        batch, height, width, words = ((2, 16, 24, 7), (1, 32, 32, 77), (3, 8, 12, 3))[size]
        latent, text = torch.randn(batch, 4, height, width), torch.randn(batch, words, 32)
        return {"latent": latent, "time": torch.rand(batch) * 50, "text": text}

    axes = {
        "latent": {0: "batch", 2: "height", 3: "width"},
        "time": {0: "batch"},
        "text": {0: "batch", 1: "words"},
    }
    return Export(Calling(model, lambda m, *inputs: m(*inputs).sample), inputs, axes)


def lstm(_seeded):
    model = torch.nn.LSTM(32, 64, num_layers=2, bidirectional=True, batch_first=True)
    return Export(
        Calling(model, lambda m, x: m(x)[0]),
        lambda size: {"x": torch.randn(((2, 20, 32), (1, 1, 32), (5, 150, 32))[size])},
        {"x": {0: "batch", 1: "length"}},
        needs_legacy=True,
    )


def faster_rcnn(_seeded):
    from torchvision.models import detection

    layers = [torch.nn.Conv2d(n, 16, 3, stride=2, padding=1) for n in (3, 16, 16)]
    backbone = torch.nn.Sequential(*[m for conv in layers for m in (conv, torch.nn.ReLU())])
    backbone.out_channels = 16
    model = detection.FasterRCNN(
        backbone,
        num_classes=4,
        min_size=160,
        max_size=320,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((16, 32, 64),), ((0.5, 1, 2),)),
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 3, 2),
        rpn_post_nms_top_n_test=50,
        box_detections_per_img=20,
    )
    # Scores far apart, so that rounding does not decide their order.
    for layer in (model.rpn.head.cls_logits, model.roi_heads.box_predictor.cls_score):
        torch.nn.init.normal_(layer.weight, std=3)
    return Export(
        Calling(model, lambda m, image: tuple(m([image])[0].values())),
        lambda size: {"image": torch.rand(((3, 120, 150), (3, 200, 131), (3, 64, 64))[size])},
        {"image": {1: "height", 2: "width"}},
        needs_legacy=True,
    )


ARCHITECTURES = {
    f.__name__: f
    for f in (gpt2, llama, t5, whisper, detr, dinov2, wav2vec2, unet, lstm, faster_rcnn)
}
