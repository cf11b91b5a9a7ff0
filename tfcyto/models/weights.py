"""Finding a network's pretrained weights. Only safetensors are read: a pickle can run code."""

import hashlib
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from tfcyto.config.schema import ModelSettings
from tfcyto.errors import UserError
from tfcyto.models.registry import NotDownloadedError, local_weights, model_info
from tfcyto.progress import note

WEIGHTS_FILE = "model.safetensors"
PICKLED_WEIGHTS_FILE = "pytorch_model.bin"

_may_download = ContextVar("may_download", default=True)


@contextmanager
def without_downloads() -> Iterator[None]:
    """For a dry run. A network whose weights are not here yet starts at random, which is enough to time it."""
    token = _may_download.set(False)
    try:
        yield
    finally:
        _may_download.reset(token)


def may_download() -> bool:
    return _may_download.get()


def fetch_weights(settings: ModelSettings) -> Path | None:
    """The checkpoint to start from, downloaded if need be; None for a random start."""
    info = model_info(settings.name)
    if info.keras_weights:
        return info.keras_weights(settings)
    hub_id = settings.name if "/" in settings.name else info.hub_id
    path = local_weights(settings)
    if path is None and settings.weights == "pretrained" and hub_id:
        with suppress(NotDownloadedError):
            path = hub_file(hub_id, WEIGHTS_FILE)
    if path:
        tensor_shapes(path)
    return path


def weights_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_same_weights(settings: ModelSettings, expected_hash: str | None) -> None:
    """A worker may open the file hours after the study began, when the user has saved it again."""
    if expected_hash and (path := fetch_weights(settings)) and weights_hash(path) != expected_hash:
        raise UserError(
            f"{path} has changed since the study began, and all its fits must start from the same weights. Put "
            "the earlier file back and run the command again, or give --out a new folder."
        )


def hub_file(hub_id: str, name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    page = f"https://huggingface.co/{hub_id}"
    try:
        # The cache comes first, so that a study neither needs the network nor changes weights midway.
        if isinstance(cached := try_to_load_from_cache(hub_id, name), str):
            return Path(cached)
        if not may_download():
            raise NotDownloadedError(f"{name} of {hub_id} has not been downloaded yet.")
        note(f"Downloading {name} of {hub_id} from Hugging Face.")
        return Path(hf_hub_download(hub_id, name))
    except NotDownloadedError:
        raise
    except errors.GatedRepoError:
        advice = f"Its owners grant access on request. Ask for it at {page}, then run `hf auth login`."
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        advice = "There is no public model of that name. Check model.name or, if it is private, run `hf auth login`."
    except errors.RemoteEntryNotFoundError:
        advice = "The model has no such file, so it is not in timm's format. Look for its timm version."
        if name == WEIGHTS_FILE:
            advice = (
                f"The model has no such file. Many have only {PICKLED_WEIGHTS_FILE}, which tfcyto does not open, "
                "because such a file can run code. If you trust its authors, download it with\n"
                f"  hf download {hub_id} {PICKLED_WEIGHTS_FILE} config.json --local-dir weights\n"
                + _how_to_convert(Path("weights", PICKLED_WEIGHTS_FILE))
            )
    except Exception as error:  # the client lets its HTTP library's own errors through
        advice = (
            f"Hugging Face could not be reached, or refused ({type(error).__name__}). On another computer, get "
            f"{WEIGHTS_FILE} and config.json from {page}. Put both in one folder, and set model.weights to the "
            "first. To train from a random start instead, set model.weights to none."
        )
    raise UserError(f"Cannot download {name} of {hub_id}. {advice}")


def _how_to_convert(checkpoint: Path) -> str:
    converted = checkpoint.with_suffix(".safetensors")
    program = (
        "import sys, torch, safetensors.torch as st; "
        "tensors = torch.load(sys.argv[1], map_location='cpu', weights_only=True); "
        "st.save_file({name: t.contiguous().clone() for name, t in tensors.items()}, sys.argv[2])"
    )
    files = shlex.join([checkpoint.as_posix(), converted.as_posix()])
    return (
        "Convert it once, in a Python environment other than tfcyto's:\n"
        "  pip install torch numpy packaging safetensors\n"
        f'  python -c "{program}" {files}\n'
        f"Then set model.weights to {converted.as_posix()}, and leave model.name as it is."
    )


def tensor_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "np") as file:
            return {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        if path.suffix.lower() in (".bin", ".pt", ".pth"):
            raise UserError(
                f"{path} is not a .safetensors file. tfcyto does not open PyTorch's own checkpoints, because they "
                f"can run code. {_how_to_convert(path)}"
            ) from None
        raise UserError(
            f"{path} is damaged, or is not a .safetensors file ({error}). Download it again."
        ) from None
