"""Fetch or export the real models that the benchmarks use.

    python -m scripts.export_models FOLDER [NAME...]

It needs torch, transformers and huggingface_hub. NAME.nofold exports without PyTorch's own folding.
"""

import shutil
import sys
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn
from torch.nn import functional

PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_q": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro_q": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"),
}
BENCHMARKED = (*PUBLISHED, "flow", "whisperdec.nofold", "distilgpt2.nofold", "beit", "swin")
EAGER = {"attn_implementation": "eager"}


class Traced(nn.Module):
    """`compute(network, *inputs)` as a module that the exporter can trace."""

    def __init__(self, network, compute):
        super().__init__()
        self.network, self.compute = network, compute

    def forward(self, *inputs):
        return self.compute(self.network, *inputs)


def tokens(count):
    return torch.randint(5, 1000, (1, count))


def distilgpt2():
    def logits(network, ids, mask):
        return network(input_ids=ids, attention_mask=mask, use_cache=False).logits

    network = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", **EAGER)
    return Traced(network, logits), {"input_ids": tokens(1024), "attention_mask": torch.ones_like(tokens(1024))}


def whisperdec():
    def logits(network, ids, audio):
        mask = torch.ones_like(ids)
        states = network.model.decoder(ids, attention_mask=mask, encoder_hidden_states=audio, use_cache=False)
        return network.proj_out(states.last_hidden_state)

    network = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny", **EAGER)
    return Traced(network, logits), {"input_ids": tokens(448), "audio": torch.randn(1, 1500, 384)}


def untrained_vision(config):
    network = transformers.AutoModel.from_config(config, **EAGER)
    # Fresh parameters are often all zeros or all ones, and would merge as trained ones never do.
    for parameter in network.parameters():
        parameter.data += torch.randn_like(parameter) / 50
    image = torch.randn(1, 3, config.image_size, config.image_size)
    return Traced(network, lambda network, image: network(image).last_hidden_state), {"image": image}


def swin():
    return untrained_vision(transformers.SwinConfig(image_size=384, window_size=12))


def beit():
    widths = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 6}
    return untrained_vision(transformers.BeitConfig(image_size=384, use_relative_position_bias=True, **widths))


def warped(image, motion):
    height, width = image.shape[2:]
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    x, y = (torch.stack((columns, rows)).float().repeat(image.shape[0], 1, 1, 1) + motion).unbind(1)
    places = torch.stack((x * 2 / (width - 1) - 1, y * 2 / (height - 1) - 1), dim=3)
    return functional.grid_sample(image, places, align_corners=True)


def correlations(first, second):
    batch, channels, height, width = first.shape
    for shift in range(-4, 5):
        columns = torch.clamp(torch.arange(width) + shift, 0, width - 1).reshape(1, 1, 1, width)
        yield (first * torch.gather(second, 3, columns.repeat(batch, channels, height, 1))).mean(1, keepdim=True)


def flow():
    """Optical flow at 480x640: four coarse updates from a local cost volume, then two at full size."""

    def convolutions(*channels, strides=(1, 1), kernel=3):
        first = nn.Conv2d(*channels[:2], kernel, strides[0], kernel // 2)
        return nn.Sequential(first, nn.ReLU(), nn.Conv2d(*channels[1:], 3, strides[1], 1))

    def motion_between(network, left, right):
        first, second = (network["features"](image).relu() for image in (left, right))
        motion = torch.zeros_like(first[:, :2])
        for _ in range(4):
            aligned = warped(second, motion)
            motion = motion + network["coarse"](torch.cat((first, aligned, motion, *correlations(first, aligned)), 1))
        motion = functional.interpolate(motion, scale_factor=4, mode="bilinear") * 4
        for _ in range(2):
            motion = motion + network["fine"](torch.cat((left, warped(right, motion), motion), 1))
        return motion

    parts = {
        "features": convolutions(3, 32, 32, strides=(2, 2), kernel=5),
        "coarse": convolutions(75, 96, 2),
        "fine": convolutions(8, 16, 2),
    }
    return Traced(nn.ModuleDict(parts), motion_between), {
        side: torch.rand(1, 3, 480, 640) for side in ("left", "right")
    }


EXPORTED = {make.__name__: make for make in (distilgpt2, whisperdec, swin, beit, flow)}


def main(folder, *names):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names or BENCHMARKED:
        path = Path(folder, f"{name}.onnx")
        if name in PUBLISHED:
            shutil.copyfile(hf_hub_download(*PUBLISHED[name]), path)
        else:
            torch.manual_seed(0)
            module, inputs = EXPORTED[name.removesuffix(".nofold")]()
            settings = {"dynamo": False, "opset_version": 17, "do_constant_folding": not name.endswith(".nofold")}
            with torch.no_grad():
                torch.onnx.export(module.eval(), (*inputs.values(),), path, input_names=[*inputs], **settings)
        print(f"{path}: {path.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
