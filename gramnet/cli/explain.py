from argparse import Namespace

from gramnet.classifier import load
from gramnet.cli.display import say, say_json, say_table
from gramnet.evaluation.explain import explain, heaviest


def run(arguments: Namespace) -> None:
    classifier = load(arguments.run, arguments.device)
    if arguments.text is None:
        weights = heaviest(classifier)
        if arguments.json:
            return say_json(weights)
        for label, ngrams in weights.ngrams.items():
            say_table([label, "weight"], [(name, f"{weight:.3f}") for name, weight in ngrams[:20]])
        return None
    found = explain(classifier, arguments.text)
    if arguments.json:
        return say_json(found)
    say(f"{found.label} ({found.probability:.1%}){', but the model abstains' if found.prediction is None else ''}\n")
    rows = [(span.text, f"{span.weight:+.2f}", "for" if span.weight > 0 else "against") for span in found.spans]
    return say_table(["span", "log odds", ""], rows, left=(0, 2))
