"""`dritr export`."""

from pathlib import Path
from typing import Any

import click

from dritr_models.cli.options import fit_options
from dritr_models.cli.output import echo_json, json_option
from dritr_models.cli.paths import INPUT, OUTPUT, check_outputs
from dritr_models.cli.request import read_request
from dritr_models.core.errors import InputError


@click.command()
@click.argument("data", type=INPUT)
@fit_options
@click.option("--form", type=click.Choice(["convex", "majorant", "joint", "exact"]),
              help="The model to write.  [the one that the method solves]")  # fmt: skip
@click.option("--iteration", type=int, help="The BSUM iteration, from 0.  [the fitted rule]")
@click.option("--out", type=OUTPUT, help="A .mps, .lp, .nl or .gms file, a .json instance, or a "
              ".txt statement.  [print the statement]")  # fmt: skip
@click.option("--steps", type=click.Path(file_okay=False, path_type=Path), metavar="FOLDER",
              help="Write every BSUM iteration here, as instances for dritr compare.")  # fmt: skip
@json_option
def export(data: Path, out: Path | None, steps: Path | None, as_json: bool, **options: Any) -> None:
    """Write the full model of a fit to the trial in DATA."""
    from dritr_models.backends.matrix import read_model
    from dritr_models.exchange import exports
    from dritr_models.exchange.instances import Instance, solver_of
    from dritr_models.exchange.sequence import export_steps
    from dritr_models.exchange.statement import describe

    files = exports.files_of(out) if out else []
    check_outputs([*files], [data], options["solver"])
    wanted = {key: x for key in ("form", "iteration") if (x := options.pop(key)) is not None}
    if steps and (out or wanted):
        raise click.UsageError(
            "--steps writes every iteration: leave out --out, --form and --iteration."
        )
    is_tree = options["method"] == "tree"
    if is_tree and (steps or wanted):
        flag = "steps" if steps else next(iter(wanted))
        raise InputError(f"--{flag} does not apply to --method tree, which has one model.")
    if is_tree and out and out.suffix.lower() == ".json":
        raise InputError("A tree has no instance file. Give --out a .lp, .mps or .txt file.")
    request = read_request(data, options)
    estimator = request.estimator
    if steps:
        files = export_steps(estimator, steps, request.X, request.y, **request.arguments)
        if as_json:
            echo_json({"form": "majorant", "files": list(map(str, files))})
        else:
            click.echo(f"Wrote {len(files)} iteration(s) to {steps}. Next: dritr compare {steps}")
        return
    model = estimator.build_model(request.X, request.y, **request.arguments, **wanted)
    if out and out.suffix.lower() == ".json":
        Instance.from_model(model).with_reference(solver_of(estimator), estimator.time_limit).save(
            out
        )
    elif out:
        exports.export(model, out)
    form, model_class = "tree" if is_tree else model.origin.form, read_model(model).model_class
    if as_json:
        result = {"form": form, "class": model_class, "files": list(map(str, files))}
        echo_json(result if out else result | {"statement": describe(model)})
    elif out:
        click.echo(f"Wrote the {form} model ({model_class}) to {' and '.join(map(str, files))}.")
    else:
        click.echo(describe(model))
