from argparse import Namespace

from gramnet.config import load_config


def run(arguments: Namespace) -> None:
    if not arguments.resume:  # a typo is reported before anything heavy is imported
        load_config(arguments.config, arguments.settings, data=arguments.data, model=arguments.model)
    from gramnet.cli.display import say
    from gramnet.cli.evaluate import show
    from gramnet.cli.progress import Shown
    from gramnet.runs import run as runs

    config = runs.request(
        arguments.config, arguments.settings, arguments.data, arguments.model, arguments.out, arguments.resume
    )
    with Shown(resumable=True) as progress:
        outcome = runs.run(config, arguments.out, arguments.resume, arguments.overwrite, progress)
    if not progress.quiet:
        if outcome.test:
            show(outcome.test)
        say(f"Trained in {outcome.metrics['training_seconds']:.1f} s. The run is in {outcome.classifier.run}")
