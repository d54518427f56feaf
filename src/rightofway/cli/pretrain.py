"""`rightofway pretrain`: reproduces the bundled `pretrained` signal controller."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from rightofway.errors import InputError
from rightofway.validation import Seed, validate_value


def pretrain(
    *,
    out: Path,
    districts: int = 128,
    rounds: int = 4000,
    seed: int = 0,
    overwrite: bool = False,
    resume: bool = False,
) -> None:
    """Train a signal controller only on generated districts. The defaults give `pretrained`.

    Args:
        out: The controller file to write.
        districts: Networks to generate, 1 to 1000.
        rounds: Training iterations, 1 to 10000000.
        seed: Seed of the districts and the training.
        overwrite: Replace that file, once the training has finished.
        resume: Continue an interrupted run from its checkpoint, which is beside that file.
    """
    validate_value("districts", districts, Annotated[int, Meta(ge=1, le=1000)])
    validate_value("rounds", rounds, Annotated[int, Meta(ge=1, le=10**7)])
    validate_value("seed", seed, Seed)
    if out.is_dir():
        raise InputError(f"{out}: a directory; name the file to write")

    from rightofway.cli import display
    from rightofway.storage.locks import hold_lock
    from rightofway.tasks.signals.training import pretraining

    checkpoint_path = pretraining.get_checkpoint_path(out)
    with hold_lock(out.with_name(f".{out.name}.lock"), out), display.ProgressBars() as bars:
        if out.exists() and not overwrite:
            raise InputError(f"{out}: exists already; name a new file, or give --overwrite")
        if checkpoint_path.exists() and not (resume or overwrite):
            raise InputError(
                f"{checkpoint_path}: it holds an interrupted run; give --resume or --overwrite"
            )
        try:
            pretraining.pretrain(out, districts, rounds, seed, bars.update_progress, resume)
        except KeyboardInterrupt:
            if checkpoint_path.exists():
                bars.show_message(f"Stopped. Add --resume to continue from {checkpoint_path}.")
            raise
    print(f"Wrote {out}.")
