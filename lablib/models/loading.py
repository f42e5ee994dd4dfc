"""Loading a model, and choosing where it runs."""

import gc
import os
import warnings
from functools import cache
from pathlib import Path

import torch
import transformers
from transformers.utils.logging import set_tqdm_hook

from lablib import settings
from lablib.errors import BadInput, LabError, LabWarning, first_line, require
from lablib.fast import attention, packed
from lablib.models import families, hub, own_rules
from lablib.models.model import Model

_loaded: dict[tuple[str, str, torch.dtype], tuple[Model, dict[Path, int]]] = {}  # with its files' dates


@cache
def _fault(device: str) -> str:
    """Why a device cannot compute, or "". torch calls a card available even if it has no code for it."""
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).softmax(dim=-1).tolist()
    except RuntimeError as error:
        return first_line(error)
    return ""


def pick_device(device: str | None = None) -> str:
    """The argument, or LABLIB_DEVICE, or else the best of CUDA, MPS and the CPU that works."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [kind for kind, found in present.items() if found]
    asked = device or os.environ.get("LABLIB_DEVICE")
    device = asked or usable[0]
    require(device.split(":")[0] in usable, f"There is no device {device!r} here. Use: {', '.join(usable)}.")
    if not _fault(device):
        return device
    reason = f"This build of torch cannot compute on {device} ({_fault(device)})."
    require(not asked, f"{reason} Use: cpu.")
    warnings.warn(f"{reason} Models run on the CPU.", LabWarning, stacklevel=1)  # from here, it shows once
    return "cpu"


def load(
    name: str | os.PathLike | None = None, device: str | None = None, dtype: torch.dtype = torch.float32
) -> Model:
    """A model by Hub name or folder; by default the course's chat model.

    Each is loaded once, unless its folder is saved again. A model that lablib cannot run exactly as
    transformers does is refused.
    """
    key = os.fspath(name or settings.chat_model()), pick_device(device), dtype
    folder = Path(key[0]).expanduser()
    files = [each for each in folder.glob("*") if each.suffix in (".json", ".safetensors", ".jinja")]
    saved = {file: file.stat().st_mtime_ns for file in files if file.exists()}
    if key not in _loaded or _loaded[key][1] != saved:
        _loaded[key] = _load(*key), saved
    return _loaded[key][0]


def unload() -> None:
    """Give back the memory of every model that no variable holds. `del` alone does not: `load` keeps each."""
    _loaded.clear()
    gc.collect()
    packed.release()
    packed.return_free_memory()


def _read_files(name: str, dtype: torch.dtype) -> Model:
    folder = hub.download(name)
    # In a notebook, transformers' bar is a widget, which shows as an error once the notebook is reopened.
    hook = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        require(not config.is_encoder_decoder, "it has an encoder and a decoder")
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
        require(len(tokenizer) > len(set(tokenizer.all_special_ids)) + 1, "it has no tokenizer's files")
        network, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, trust_remote_code=False, output_loading_info=True
        )
        missing = sorted(report["missing_keys"])  # transformers would fill these with random numbers
        require(not missing, f"its files lack weights, such as {', '.join(missing[:2])}")
    except Exception as error:  # each of the libraries that read these files has errors of its own
        raise BadInput(
            f"{name!r} could not be loaded: {first_line(error)}.\n"
            "It must be a decoder-only language model, with a config, a tokenizer and safetensors weights."
        ) from error
    finally:
        set_tqdm_hook(hook)
    return Model(name, network.eval().requires_grad_(False), tokenizer)


def _load(name: str, device: str, dtype: torch.dtype) -> Model:
    model = _read_files(name, dtype)
    try:
        model.network.to(device)
    except torch.OutOfMemoryError as error:
        raise LabError(f"{name} does not fit on {device}. Load it with device='cpu'.") from error
    rules = own_rules.saved_rules(model)
    if not families.shareable_length(model.network.config):
        families.check_family(model)
    elif device == "cpu" and model.network.config._attn_implementation == "sdpa":
        model.network.set_attn_implementation(attention.NAME)
    if rules:
        listed = ", ".join(f"{rule}={value}" for rule, value in rules.items())
        print(f"{name} comes with {listed}, which lablib applies as transformers does.")
        print("To turn a rule off, set it to None in the model's `network.generation_config`.")
    return model
