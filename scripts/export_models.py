"""Fetch or export the real models that the benchmarks use.

    python -m scripts.export_models FOLDER [NAME...]
    python -m scripts.export_models FOLDER --converters     those of the table in docs/converters.md

It needs torch, transformers and huggingface_hub. NAME.nofold exports without PyTorch's own folding.
The names in _dyn come from PyTorch's default exporter, and need onnxscript; _dyn23 is that at opset 23.
The names in _tf need tensorflow and tf2onnx.
"""

import functools
import shutil
import sys
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn
from torch.nn import functional

from scripts.detector import Detector

PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_q": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "whisper_merged": ("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"),
    "kokoro_q": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"),
}
FIXED = ("flow", "whisperdec.nofold", "distilgpt2.nofold", "beit", "swin")
TEXT, IMAGE = {0: "batch", 1: "sequence"}, {0: "batch", 2: "height", 3: "width"}
EAGER = {"attn_implementation": "eager"}
TINY = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


class Traced(nn.Module):
    """`compute(network, *inputs)` as a module that the exporter can trace."""

    def __init__(self, network, compute):
        super().__init__()
        self.network, self.compute = network, compute

    def forward(self, *inputs):
        return self.compute(self.network, *inputs)


def tokens(count):
    return torch.randint(5, 1000, (1, count))


def text_logits(network, ids, mask):
    return network(input_ids=ids, attention_mask=mask, use_cache=False).logits


def distilgpt2():
    network = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", **EAGER)
    return Traced(network, text_logits), {"input_ids": tokens(1024), "attention_mask": torch.ones_like(tokens(1024))}


def whisperdec():
    def logits(network, ids, audio):
        mask = torch.ones_like(ids)
        states = network.model.decoder(ids, attention_mask=mask, encoder_hidden_states=audio, use_cache=False)
        return network.proj_out(states.last_hidden_state)

    network = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny", **EAGER)
    return Traced(network, logits), {"input_ids": tokens(448), "audio": torch.randn(1, 1500, 384)}


def untrained(config, kind=transformers.AutoModel, attention="eager"):
    return perturbed(kind.from_config(config, attn_implementation=attention))


def perturbed(network):
    # Fresh parameters are often all zeros or all ones, and would merge as trained ones never do.
    for parameter in network.parameters():
        parameter.data += torch.randn_like(parameter) / 50
    return network


def untrained_vision(config, batch=1):
    network = untrained(config)
    image = torch.randn(batch, 3, config.image_size, config.image_size)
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


def free_text(config):
    ids = tokens(16).repeat(2, 1)
    module = Traced(untrained(config, transformers.AutoModelForCausalLM), text_logits)
    return (
        module,
        {"input_ids": ids, "attention_mask": torch.ones_like(ids)},
        {"input_ids": TEXT, "attention_mask": TEXT},
    )


def gpt2_free():
    return free_text(transformers.GPT2Config(vocab_size=4000, n_embd=128, n_layer=6, n_head=4))


def small_llama(layers, heads):
    widths = {"vocab_size": 4000, "hidden_size": 128, "intermediate_size": 256, "num_key_value_heads": 2}
    return transformers.LlamaConfig(num_hidden_layers=layers, num_attention_heads=heads, **widths)


def llama_free():
    return free_text(small_llama(layers=6, heads=8))


def step(network, ids, mask, positions, *past):
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(keys, values, layer)
    logits = network(ids, mask, positions, cache, use_cache=True).logits
    return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def llama_cache():
    ids, past = tokens(4).repeat(2, 1), {f"past{k}": torch.rand(2, 2, 3, 32) for k in range(8)}
    inputs = {"input_ids": ids, "attention_mask": torch.ones(2, 7).long(), "position_ids": torch.ones_like(ids), **past}
    axes = {"input_ids": TEXT, "attention_mask": {0: "batch", 1: "total"}, "position_ids": TEXT}
    network = untrained(small_llama(layers=4, heads=4), transformers.AutoModelForCausalLM)
    return Traced(network, step), inputs, axes | {name: {0: "batch", 2: "past"} for name in past}


def swin_free():
    config = transformers.SwinConfig(image_size=384, window_size=12, embed_dim=24)
    return *untrained_vision(config, batch=2), {"image": {0: "batch"}}


def segformer_free():
    network = untrained(transformers.SegformerConfig(), transformers.AutoModelForSemanticSegmentation)
    module = Traced(network, lambda network, image: network(image).logits)
    return module, {"image": torch.rand(2, 3, 128, 128)}, {"image": IMAGE}


def flow_free():
    module, inputs = flow()
    return module, {side: torch.rand(2, 3, 96, 128) for side in inputs}, dict.fromkeys(inputs, IMAGE)


def bert_dyn():
    network = untrained(transformers.BertConfig(**TINY), attention="sdpa")
    module = Traced(network, lambda network, ids, mask: network(ids, mask).to_tuple()[:2])
    inputs = {"input_ids": torch.randint(5, 500, (2, 7)), "attention_mask": torch.ones(2, 7).long()}
    return module, inputs, dict.fromkeys(inputs, TEXT)


def qwen_dyn():
    config = transformers.Qwen3Config(num_key_value_heads=2, head_dim=16, tie_word_embeddings=True, **TINY)
    network = untrained(config, transformers.AutoModelForCausalLM, attention="sdpa")
    module = Traced(network, lambda network, ids, mask, *past: step(network, ids, mask, None, *past))
    past = {f"past{k}": torch.rand(2, 2, 4, 16) for k in range(4)}
    inputs = {"input_ids": torch.randint(5, 500, (2, 3)), "attention_mask": torch.ones(2, 7).long(), **past}
    axes = {"input_ids": TEXT, "attention_mask": {0: "batch", 1: "total"}}
    return module, inputs, axes | {name: {0: "batch", 2: "past"} for name in past}


def yolo_dyn():
    module = Traced(perturbed(Detector()), lambda network, image: network(image))
    return module, {"image": torch.rand(2, 3, 96, 160)}, {"image": IMAGE}


def classifier(config, axes):
    network = perturbed(untrained(config, transformers.AutoModelForImageClassification, attention=None))
    module = Traced(network, lambda network, image: network(image).logits)
    return module, {"image": torch.rand(2, 3, 64, 64)}, {"image": axes}


def vit_dyn():
    return classifier(transformers.ViTConfig(image_size=64, patch_size=8, **TINY), {0: "batch"})


def convnext_dyn():
    return classifier(transformers.ConvNextConfig(hidden_sizes=[16, 24, 40, 64], depths=[1, 1, 2, 1]), IMAGE)


def mobilenet_tf(keras):
    """Channels last, as Keras has them."""
    shape = (None, None, None, 3)
    settings = {"alpha": 0.5, "weights": None, "classes": 10, "classifier_activation": None}
    return keras.applications.MobileNetV3Small(shape[1:], **settings), shape, "image"


def rnn_tf(keras):
    """tf2onnx makes an op of the LSTM, and a Loop of the GRU."""
    shape, layers = (None, None, 12), keras.layers
    recurrent = [layers.LSTM(20, return_sequences=True), layers.GRU(16, return_sequences=True)]
    return keras.Sequential([keras.Input(shape[1:]), *recurrent, layers.Dense(10)]), shape, "series"


def export_with_keras(name, path):
    import keras
    import tensorflow
    import tf2onnx

    keras.utils.set_random_seed(0)
    network, shape, input_name = FROM_KERAS[name](keras)
    for vector in (weight for weight in network.weights if len(weight.shape) == 1):
        vector.assign_add(keras.random.uniform(vector.shape, 0.01, 0.1))
    signature = [tensorflow.TensorSpec(shape, name=input_name)]
    inference = tensorflow.function(functools.partial(network, training=False), signature)
    tf2onnx.convert.from_function(inference, signature, opset=17, output_path=str(path))


def export_with_torch(name, path):
    torch.manual_seed(0)
    module, inputs, *axes = EXPORTED[name.removesuffix(".nofold").removesuffix("23")]()
    if "_dyn" in name:
        opset = 23 if name.endswith("23") else 18
        settings = {"opset_version": opset, "external_data": False, "dynamic_shapes": ((*axes[0].values(),),)}
    else:
        settings = {"dynamo": False, "opset_version": 17, "do_constant_folding": not name.endswith(".nofold")}
        settings["dynamic_axes"] = axes[0] if axes else None
    with torch.no_grad():
        torch.onnx.export(module.eval(), (*inputs.values(),), path, input_names=[*inputs], **settings)


# Each returns a module and its sample inputs. The free ones also return their free axes.
FREE = {make.__name__: make for make in (gpt2_free, llama_free, llama_cache, swin_free, segformer_free, flow_free)}
FREE |= {make.__name__: make for make in (bert_dyn, qwen_dyn, yolo_dyn)}
EXPORTED = {make.__name__: make for make in (distilgpt2, whisperdec, swin, beit, flow, vit_dyn, convnext_dyn)} | FREE
FROM_KERAS = {make.__name__: make for make in (mobilenet_tf, rnn_tf)}
FOR_CONVERTERS = """vit_dyn vit_dyn23 bert_dyn bert_dyn23 qwen_dyn convnext_dyn yolo_dyn mobilenet_tf rnn_tf swin_free
    segformer_free flow_free""".split()


def main(folder, *names):
    Path(folder).mkdir(parents=True, exist_ok=True)
    names = FOR_CONVERTERS if names == ("--converters",) else names
    for name in names or (*FIXED, *FREE, *PUBLISHED, "mobilenet_tf"):
        path = Path(folder, f"{name}.onnx")
        if name in PUBLISHED:
            shutil.copyfile(hf_hub_download(*PUBLISHED[name]), path)
        elif name in FROM_KERAS:
            export_with_keras(name, path)
        else:
            export_with_torch(name, path)
        print(f"{path}: {path.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
