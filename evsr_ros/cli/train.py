"""`evsr train`."""

from pathlib import Path
from typing import Annotated

import typer

from evsr_ros.cli.console import progress, say


def _paths(text: str) -> typer.models.OptionInfo:
    return typer.Option(help=f"{text} Repeat it for several.", metavar="PATH", show_default=False)


def train(
    recipe: Annotated[str, typer.Argument(help="A shipped recipe, such as fast, or a YAML file.")],
    output: Annotated[Path, typer.Argument(help="The run's folder. A run found there resumes.")],
    photographs: Annotated[list[Path] | None, _paths("Pictures to generate scenes from.")] = None,
    footage: Annotated[list[Path] | None, _paths("Videos or numbered frames.")] = None,
    validation: Annotated[list[Path] | None, _paths("Footage to validate on.")] = None,
    start_from: Annotated[
        str | None, typer.Option(help="A shipped model or a checkpoint to fine-tune.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Steps in each stage.")] = None,
    save_every: Annotated[float, typer.Option(min=0, help="Seconds between saves.")] = 120,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Train or fine-tune a model. Run it under torchrun for several GPUs or machines."""
    from evsr_ros.models.load import checkpoint_path
    from evsr_ros.training.data import Sources
    from evsr_ros.training.loop import MODEL, Trainer
    from evsr_ros.training.recipe import load_recipe

    plan = load_recipe(recipe)
    trainer = Trainer(
        plan.shortened(steps) if steps else plan,
        Sources(tuple(photographs or ()), tuple(footage or ())),
        output,
        validation=Sources(footage=tuple(validation)) if validation else None,
        start_from=checkpoint_path(start_from) if start_from else None,
        device=device,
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
