import json
from argparse import Namespace

from gramnet.config import load_config


def run(arguments: Namespace) -> None:
    words = arguments.config, arguments.settings
    # A typo is reported before anything heavy is imported.
    config = None if arguments.resume else load_config(*words, data=arguments.data, model=arguments.model)
    from gramnet.cli.display import say
    from gramnet.cli.evaluate import show
    from gramnet.cli.progress import Shown
    from gramnet.runs import run as runs

    config = config or runs.request(*words, arguments.data, arguments.model, arguments.out, resume=True)
    with Shown(resumable=True) as progress:
        outcome = runs.run(config, arguments.out, arguments.resume, arguments.overwrite, progress)
    if arguments.json and not progress.quiet:
        say(json.dumps(outcome.metrics | {"run": str(outcome.classifier.run)}, ensure_ascii=False))
    elif not progress.quiet:
        if outcome.test:
            show(outcome.test, progress.notes)
        say(f"Trained in {outcome.metrics['training_seconds']:.1f} s. The run is in {outcome.classifier.run}")
