"""`evsr train`."""

from pathlib import Path
from typing import Annotated

import typer

from evsr_ros.cli.console import progress, say
from evsr_ros.cli.options import with_settings
from evsr_ros.errors import SettingsError
from evsr_ros.pipeline.settings import Settings

_FINE_TUNING_RATE = 0.1


def _paths(text: str) -> typer.models.OptionInfo:
    return typer.Option(help=f"{text} Repeat it for several.", metavar="PATH", show_default=False)


@with_settings("device", "clock", "calibration")
def train(
    recipe: Annotated[str, typer.Argument(help="A shipped recipe, such as fast, or a YAML file.")],
    output: Annotated[Path, typer.Argument(help="The run's folder. A run found there resumes.")],
    settings: Settings,
    photographs: Annotated[list[Path] | None, _paths("Pictures to generate scenes from.")] = None,
    footage: Annotated[list[Path] | None, _paths("Videos or numbered frames.")] = None,
    recording: Annotated[list[Path] | None, _paths("A bag or .aedat4 file of your rig.")] = None,
    validation: Annotated[list[Path] | None, _paths("Footage to validate on.")] = None,
    start_from: Annotated[
        str | None,
        typer.Option(help="A model or checkpoint to fine-tune, at a tenth of the learning rate."),
    ] = None,
    inherit: Annotated[
        str | None, typer.Option(help="A model or checkpoint of other sizes to take weights from.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Steps in each stage.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, help="Examples in a step.")] = None,
    scale: Annotated[
        float | None,
        typer.Option(help="The enlargement to learn.", show_default="1 with --recording"),
    ] = None,
    save_every: Annotated[float, typer.Option(min=0, help="Seconds between saves.")] = 120,
) -> None:
    """Train or fine-tune a model. Run it under torchrun for several GPUs or machines."""
    from evsr_ros.models.load import checkpoint_path
    from evsr_ros.training.data import Sources
    from evsr_ros.training.loop import MODEL, Trainer
    from evsr_ros.training.recipe import load_recipe
    from evsr_ros.training.recorded import Take, split

    if start_from and inherit:
        raise SettingsError("give either --start-from or --inherit")
    if recording and scale is None:
        scale = 1.0  # Shrunk events are less noisy than those that the model will meet.
    plan = load_recipe(recipe).adjusted(
        _FINE_TUNING_RATE if start_from else 1.0,
        steps=steps,
        batch=batch,
        scale=None if scale is None else (scale, scale),
    )
    takes: list[Take] = []
    held_out: list[Take] = []
    if recording:
        from evsr_ros.training.takes import read_takes

        takes, held_out = split([take for path in recording for take in read_takes(path, settings)])
    trainer = Trainer(
        plan,
        Sources(photographs or (), footage or (), takes),
        output,
        validation=Sources((), validation or (), held_out) if validation or held_out else None,
        start_from=checkpoint_path(start_from) if start_from else None,
        inherit=checkpoint_path(inherit) if inherit else None,
        device=settings.device,
    )
    if not trainer.leads:
        for _ in trainer.run(save_every):
            pass
        return
    weights = sum(weight.numel() for weight in trainer.network.parameters())
    say(f"{weights:,} parameters, at step {trainer.step} of {trainer.steps}")
    with progress("Training", trainer.steps - trainer.step) as advance:
        for report in trainer.run(save_every):
            advance()
            if report:
                say(
                    f"step {report.step}: loss {report.loss:.4f}, validation "
                    f"{report.validation_db:.2f} dB, {report.seconds:.0f} s"
                )
    say(f"Use the result with --model {output / MODEL}")
