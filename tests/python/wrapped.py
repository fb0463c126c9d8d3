"""Tiny random models with towers around a text model of the zoo's."""

import json

import torch
import transformers as hf
import zoo
from safetensors.torch import load_file, save_file
from support import VOCAB_SIZE, byte_tokenizer

VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}
GEMMA4_VISION = VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8}
AUDIO = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
AUDIO |= {"output_proj_dims": 16, "subsampling_conv_channels": [4, 4]}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
QWEN_VISION |= {"out_hidden_size": 32, "num_position_embeddings": 4, "patch_size": 2}

# name: the text model's type, and the rest of the config
WRAPPERS = {
    "gemma3": ("gemma3_text", {"vision_config": VISION, "mm_tokens_per_image": 4}),
    "gemma4": ("gemma4_text", {"vision_config": GEMMA4_VISION, "audio_config": AUDIO}),
    "qwen3_5": ("qwen3_5_text", {"vision_config": QWEN_VISION}),
    "mistral3": ("ministral3", {"vision_config": VISION | {"head_dim": 8}}),
}
CLASSIFIERS = {"gemma3": ["classification"], "qwen3_5": ["classification", "token-classification"]}
CLASSES = zoo.CLASSES | {"clm": hf.AutoModelForImageTextToText}
PROCESSOR = {"preprocessor_config.json": '{"size":  8}\n', "processor_config.json": "{}"}
OLDER_NAMES = {"model.language_model.": "language_model.model.", "model.": ""}
OLDER_NAMES["lm_head."] = "language_model.lm_head."


def is_text(name):
    return "language_model." in name or name.startswith(("lm_head.", "score."))


def older_name(name):
    start = next((start for start in OLDER_NAMES if name.startswith(start)), "")
    return OLDER_NAMES.get(start, "") + name.removeprefix(start)


def make(folder, wrapper, task="clm", text=None, older=False, **changes):
    """The towers are stored in bf16, and the text model in fp32."""
    text_type, settings = WRAPPERS[wrapper]
    text = text or {}
    text_type = text.get("model_type", text_type)
    text = {"model_type": text_type, "vocab_size": VOCAB_SIZE} | zoo.FAMILIES[text_type][0] | text
    if task != "clm":
        changes["num_labels"] = zoo.LABELS
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(wrapper, text_config=text, **settings | changes)
    model = CLASSES[task].from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.08 * torch.randn_like(weight)
        for buffer in model.buffers():  # the limits of Gemma 4's towers start infinite
            buffer.nan_to_num_(posinf=9, neginf=-9)
    model.save_pretrained(folder, save_original_format=False)
    tensors = {
        older_name(name) if older else name: tensor if is_text(name) else tensor.bfloat16()
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    if wrapper == "qwen3_5":
        tensors["mtp.fc.weight"] = torch.randn(4, 8).bfloat16()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    byte_tokenizer().save_pretrained(folder)
    for name, content in PROCESSOR.items():
        (folder / name).write_text(content)
    return folder


def load(folder, task="clm"):
    model, info = CLASSES[task].from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(info.values()), info
    return model.eval()


def stored(folder):
    tensors = {}
    for path in folder.glob("model*.safetensors"):
        tensors |= load_file(path)
    for path in folder.glob("pytorch_model*.bin"):
        tensors |= torch.load(path, weights_only=True)
    return tensors


def assert_whole(saved, source):
    """The same names, and the towers and the processor just as they were."""
    ours, theirs = stored(saved), stored(source)
    assert ours.keys() == theirs.keys()
    towers = [name for name in theirs if not is_text(name)]
    assert towers
    for name in towers:
        assert ours[name].dtype == theirs[name].dtype and ours[name].equal(theirs[name]), name
    for name, content in PROCESSOR.items():
        assert (saved / name).read_text() == content
    configs = [json.loads((folder / "config.json").read_text()) for folder in (saved, source)]
    for key in ("model_type", "architectures", "vision_config", "audio_config"):
        assert configs[0].get(key) == configs[1].get(key)


def hub_like(folder, wrapper):
    """In the naming that the Hub's files of that type have."""
    return make(folder, wrapper, older=wrapper in ("gemma3", "mistral3"))
