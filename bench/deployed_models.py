"""Deployed architectures with seeded weights, at fixed sizes. Each function gives a module and its
inputs. DEPLOYED has the sizes that a GPU serves, and SWEEP smaller ones of many more families."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from workloads import sharpened

Example = tuple[nn.Module, tuple[torch.Tensor, ...]]
Forward = Callable[..., torch.Tensor]


class Call(nn.Module):
    def __init__(self, model: nn.Module | None, call: Forward) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.call(self.model, *inputs)


def plain(model: nn.Module, *inputs: torch.Tensor) -> torch.Tensor:
    result = model(*inputs)
    return result if isinstance(result, torch.Tensor) else result[0]


def settled(model: nn.Module, *inputs: torch.Tensor, call: Forward = plain) -> Example:
    """Gives batch norms the statistics that training would."""
    whole = Call(model, call).eval()
    norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum = None
        norm.train()
    if norms:
        with torch.no_grad():
            whole(*(torch.cat([x[:1], torch.randn_like(x[:1])]) for x in inputs))
    return whole.eval(), inputs


def image(side: int) -> torch.Tensor:
    return torch.randn(1, 3, side, side)


def from_transformers(name: str, config: str | None = None, **sizes: Any) -> nn.Module:
    import transformers

    model = getattr(transformers, name)
    return model((getattr(transformers, config) if config else model.config_class)(**sizes))


def hidden_states(model: nn.Module, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return model(input_ids=ids, attention_mask=mask)[0]


def text(name: str, batch: int, length: int, **sizes: Any) -> Example:
    ids = torch.randint(5, 30000, (batch, length))
    return settled(from_transformers(name, **sizes), ids, torch.ones_like(ids), call=hidden_states)


def deeplabv3(backbone: str = "resnet50", side: int = 520) -> Example:
    import torchvision

    model = torchvision.models.get_model(f"deeplabv3_{backbone}", weights_backbone=None)
    for layer in model.modules():
        if isinstance(layer, torchvision.models.resnet.Bottleneck):
            nn.init.constant_(layer.bn3.weight, 0.2)
    return settled(model, image(side), call=lambda m, x: m(x)["out"])


def rt_detr() -> Example:
    """With seeded weights its TopK is unstable in any runtime, so its outputs may not agree."""
    model = from_transformers("RTDetrForObjectDetection", num_labels=80)
    return settled(model, image(640), call=lambda m, x: m(x).logits)


def video_r3d() -> Example:
    import torchvision

    return settled(torchvision.models.video.r3d_18(), torch.randn(4, 3, 16, 112, 112))


def deberta_v3(batch: int = 8, layers: int = 12) -> Example:
    return text(
        "DebertaV2Model",
        batch,
        256,
        hidden_size=768,
        num_hidden_layers=layers,
        num_attention_heads=12,
        intermediate_size=3072,
        vocab_size=30522,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
    )


def padded_sentences(layers: int = 12) -> Example:
    """An embedding service's batch: most rows are far shorter than the longest."""

    def pooled(model: nn.Module, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return (hidden_states(model, ids, mask) * mask[..., None]).sum(1) / mask.sum(1, True)

    lengths = torch.empty(64).log_normal_(3.8, 0.7).clamp(6, 256).long()
    lengths[0] = 256
    mask = (torch.arange(256) < lengths[:, None]).long()
    model = from_transformers("BertModel", num_hidden_layers=layers)
    return settled(model, torch.randint(1, 30000, mask.shape), mask, call=pooled)


def llama_prefill() -> Example:
    model = from_transformers(
        "LlamaModel",
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=2,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        use_cache=False,
    )
    return settled(model, torch.randint(1, 30000, (1, 4096)))


def sd_vae_decoder(side: int = 64) -> Example:
    from diffusers import AutoencoderKL

    model = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
    )
    return settled(model.decoder, torch.randn(1, 4, side, side))


def diffusion_unet() -> Example:
    from diffusers import UNet2DModel

    model = UNet2DModel(
        block_out_channels=(64, 128, 128, 256), layers_per_block=1, attention_head_dim=32
    )
    return settled(model, image(32), torch.tensor([500.0]))


def from_timm(name: str, side: int = 224, batch: int = 1, **sizes: Any) -> Example:
    import timm

    return settled(sharpened(timm.create_model(name, **sizes)), torch.randn(batch, 3, side, side))


def on_tensor(name: str, *shape: int, **sizes: Any) -> Example:
    return settled(from_transformers(name, **sizes), torch.randn(shape))


def shufflenet() -> Example:
    import torchvision

    return settled(torchvision.models.shufflenet_v2_x1_0(), image(224))


def yolo11n(candidates: int) -> Example:
    """With NMS in the graph, whose threshold passes so many boxes. It gives the best scores."""
    import torchvision
    from ultralytics.nn.tasks import DetectionModel

    model, [x] = settled(DetectionModel("yolo11n.yaml", verbose=False), image(640))
    least = float(model(x)[0, 4:].amax(0).topk(candidates)[0][-1])

    def detect(detector: nn.Module, images: torch.Tensor) -> torch.Tensor:
        found = detector(images)[0].T
        scores, classes = found[:, 4:].max(1)
        passes = scores > least
        centres, halves = found[passes, :2] + 1000 * classes[passes, None], found[passes, 2:4] / 2
        boxes = torch.cat([centres - halves, centres + halves], 1)
        return scores[passes][torchvision.ops.nms(boxes, scores[passes], 0.45)[:20]]

    return Call(model, detect).eval(), (x,)


def whisper_encoder(batch: int = 1, layers: int = 2, **sizes: Any) -> Example:
    model = from_transformers("WhisperModel", encoder_layers=layers, decoder_layers=1, **sizes)
    return settled(model.get_encoder(), torch.randn(batch, 80, 3000))


DEPLOYED: dict[str, Callable[[], Example]] = {
    "deeplabv3": deeplabv3,
    "rt_detr": rt_detr,
    "sam_encoder": partial(on_tensor, "SamVisionModel", 1, 3, 1024, 1024, initializer_range=0.02),
    "video_r3d": video_r3d,
    "lstm": lambda: settled(nn.LSTM(256, 512, 2, bidirectional=True), torch.randn(200, 16, 256)),
    "deberta_v3": deberta_v3,
    "modernbert": partial(text, "ModernBertModel", 8, 512),
    "padded_sentences": padded_sentences,
    "llama_prefill": llama_prefill,
    "sd_vae_decoder": sd_vae_decoder,
}
SMALL_DECODER = {
    "hidden_size": 512,
    "intermediate_size": 1536,
    "num_hidden_layers": 2,
    "vocab_size": 30522,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "use_cache": False,
}
SWEEP: dict[str, Callable[[], Example]] = {
    name: partial(from_timm, name)
    for name in (
        "mobilenetv3_large_100",
        "mobilenetv4_conv_small",
        "ghostnet_100",
        "regnety_008",
        "efficientnet_b0",
        "mixnet_s",
        "res2net50_26w_4s",
        "hrnet_w18_small",
        "inception_next_atto",
        "convnextv2_atto",
        "poolformer_s12",
        "levit_128",
        "pvt_v2_b0",
        "xcit_nano_12_p16_224",
        "efficientvit_b1",
        "fastvit_t8",
        "mobilevit_xs",
        "edgenext_xx_small",
    )
} | {
    "deeplabv3_mobilenet": partial(deeplabv3, "mobilenet_v3_large", 512),
    "deeplabv3_mobilenet_dynamic": partial(deeplabv3, "mobilenet_v3_large", 512),
    "shufflenet": shufflenet,
    "yolo11n": partial(yolo11n, 100),
    "yolo11n_crowded": partial(yolo11n, 3700),
    "small_padded_sentences": partial(padded_sentences, 2),
    "segformer": partial(on_tensor, "SegformerForSemanticSegmentation", 1, 3, 256, 256),
    "wav2vec2": partial(on_tensor, "Wav2Vec2Model", 1, 32000, num_hidden_layers=2),
    "hifigan": partial(on_tensor, "SpeechT5HifiGan", 1, 40, 80, initializer_range=0.03),
    "whisper_encoder": whisper_encoder,
    "small_deberta": partial(deberta_v3, 1, 2),
    "small_modernbert": partial(text, "ModernBertModel", 1, 256, num_hidden_layers=3),
    "small_mpnet": partial(text, "MPNetModel", 2, 128, num_hidden_layers=2),
    "small_qwen3": partial(text, "Qwen3Model", 1, 256, **SMALL_DECODER),
    "small_gemma2": partial(text, "Gemma2Model", 1, 256, **SMALL_DECODER),
    "small_vae_decoder": partial(sd_vae_decoder, 8),
    "diffusion_unet": diffusion_unet,
}
