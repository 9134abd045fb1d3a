"""More architectures with seeded weights, at the sizes that a GPU serves. Those whose layers are
all alike are cut to a few."""

from collections.abc import Callable
from functools import partial

import torch
from deployed_models import Example, from_timm, on_tensor, settled, text, whisper_encoder

DECODER = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 3,
    "vocab_size": 30522,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "use_cache": False,
}


def sd_unet() -> Example:
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        down_block_types=["CrossAttnDownBlock2D"] * 2,
        up_block_types=["CrossAttnUpBlock2D"] * 2,
        block_out_channels=[320, 640],
        layers_per_block=1,
        cross_attention_dim=768,
    )
    return settled(model, torch.randn(2, 4, 64, 64), torch.tensor([500.0]), torch.randn(2, 77, 768))


def dit() -> Example:
    from diffusers import DiTTransformer2DModel

    model = DiTTransformer2DModel(num_layers=3)
    return settled(model, torch.randn(8, 4, 32, 32), torch.arange(8) * 99, torch.arange(8))


SERVED: dict[str, Callable[[], Example]] = {
    f"{name}_x{batch}": partial(from_timm, name, side, batch, **sizes)
    for name, side, batch, sizes in (
        ("mobilenetv3_large_100", 224, 32, {}),
        ("efficientnetv2_rw_t", 224, 16, {}),
        ("regnety_016", 224, 16, {}),
        ("res2net50_26w_4s", 224, 8, {}),
        ("inception_v3", 299, 8, {}),
        ("convnextv2_nano", 224, 16, {}),
        ("poolformer_s12", 224, 16, {}),
        ("pvt_v2_b1", 224, 16, {}),
        ("mobilevit_s", 256, 16, {}),
        ("efficientvit_b1", 224, 16, {}),
        ("maxvit_pico_rw_256", 256, 8, {}),
        ("swinv2_tiny_window8_256", 256, 8, {"depths": (2, 2, 2, 2)}),
        ("beit_base_patch16_224", 224, 16, {"depth": 3, "init_values": 1.0}),
        ("eva02_small_patch14_336", 336, 8, {"depth": 3}),
    )
} | {
    "segformer_512": partial(on_tensor, "SegformerForSemanticSegmentation", 4, 3, 512, 512),
    "wav2vec2_10s": partial(on_tensor, "Wav2Vec2Model", 4, 160000, num_hidden_layers=3),
    "hifigan_8s": partial(on_tensor, "SpeechT5HifiGan", 1, 500, 80, initializer_range=0.03),
    "whisper_small_encoder": partial(
        whisper_encoder, 4, 3, d_model=768, encoder_attention_heads=12, encoder_ffn_dim=3072
    ),
    "t5_encoder": partial(text, "T5EncoderModel", 8, 512, num_layers=3),
    "clip_text": partial(text, "CLIPTextModel", 32, 77, num_hidden_layers=4),
    "qwen3": partial(text, "Qwen3Model", 2, 1024, **DECODER),
    "gemma2": partial(text, "Gemma2Model", 2, 1024, **DECODER),
    "sd_unet": sd_unet,
    "dit": dit,
}
