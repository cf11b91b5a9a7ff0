"""How often a study goes on after losing a worker."""

from tfcyto.errors import UserError

MAX_LOSSES = 3


def too_many_losses(what: object, losses: int) -> UserError:
    return UserError(
        f"{what}: {losses} workers were lost on it, perhaps for lack of memory. Finished fits are safe. Run the "
        "same command again with fewer --workers, or begin a new study with a smaller train.batch_size."
    )
