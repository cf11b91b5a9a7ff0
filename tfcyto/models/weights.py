"""Finding a network's pretrained weights. Only safetensors are read: a pickle can run code."""

from pathlib import Path

from tfcyto.config.schema import ModelSettings
from tfcyto.console import note
from tfcyto.errors import UserError
from tfcyto.models.registry import local_weights, model_info

WEIGHTS_FILE = "model.safetensors"


def fetch_weights(settings: ModelSettings) -> Path | None:
    """The checkpoint to start from, downloaded if need be; None for a random start."""
    hub_id = settings.name if "/" in settings.name else model_info(settings.name).hub_id
    path = local_weights(settings)
    if path is None and settings.weights == "pretrained" and hub_id:
        path = hub_file(hub_id, WEIGHTS_FILE)
    if path:
        tensor_shapes(path)
    return path


def hub_file(hub_id: str, name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        # The cache comes first, so that a study neither needs the network nor changes weights midway.
        if isinstance(cached := try_to_load_from_cache(hub_id, name), str):
            return Path(cached)
        note(f"Downloading {name} of {hub_id} from Hugging Face.")
        return Path(hf_hub_download(hub_id, name))
    except errors.GatedRepoError:
        reason = "its owners grant access on request: ask on its page, then run `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        reason = "there is no public model of that name"
    except errors.RemoteEntryNotFoundError:
        reason = "the model has no such file"
    except Exception as error:  # the client lets its HTTP library's own errors through
        reason = f"Hugging Face could not be reached, or refused: {type(error).__name__}"
    raise UserError(
        f"Cannot download {name} of {hub_id} ({reason}). Get the weights from "
        f"https://huggingface.co/{hub_id} on another computer, and set model.weights to the "
        ".safetensors file. To train from a random start instead, set model.weights to none."
    )


def tensor_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "np") as file:
            return {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise UserError(
            f"{path} is damaged, or is not a .safetensors file ({error}). Download it again. tfcyto does not "
            "open .pth, .pt or .bin checkpoints, which can run code; docs/models.md shows how to convert one."
        ) from None
