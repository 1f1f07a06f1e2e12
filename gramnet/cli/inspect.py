from argparse import Namespace

from gramnet.cli.display import say_json, say_table, warn
from gramnet.config import load_config
from gramnet.evaluation.inspection import inspect_source


def run(arguments: Namespace) -> None:
    found = inspect_source(
        load_config(arguments.config, arguments.settings, data=arguments.source), arguments.ngrams, warn
    )
    if arguments.json:
        return say_json(found)
    splits = ", ".join(f"{count:,} {name}" for name, count in found.splits.items())
    summary = [
        ("rows", f"{found.examples:,}" + (f" ({splits})" if len(found.splits) > 1 else "")),
        ("unlabelled rows", found.unlabelled),
        ("blank texts", found.blank),
        ("labels", f"{len(found.labels):,}{', several to a row' if found.multilabel else ''}"),
        ("imbalance", f"{found.imbalance:,.1f} to 1"),
        ("tokens, types", f"{found.tokens:,}, {found.types:,}"),
        ("tokens in a text", ", ".join(f"{name} {value:,.0f}" for name, value in found.lengths.items())),
        ("duplicates", f"{found.duplicates:,} rows"),
        ("conflicting labels", f"{found.conflicts:,} texts"),
        *([("overlap with train", f"{found.overlap:,} rows")] if len(found.splits) > 1 else []),
        ("unknown in new texts", f"{found.unknown_rate:.1%}"),
        ("texts cut short", f"{found.truncation_rate:.1%}"),
    ]
    say_table(["", ""], summary, left=(0, 1))
    title = f"commonest {arguments.ngrams}-grams"
    tops = {
        label: "  ".join(f"{name} ({count:,})" for name, count in top.items())
        for label, top in found.ngrams_by_label.items()
    }
    say_table(
        ["label", "rows", title], [(label, count, tops[label]) for label, count in found.labels.items()], left=(0, 2)
    )
    say_table([title, "count"], found.ngrams.items())
    if found.conflict_examples:
        say_table(["texts with conflicting labels"], [[text] for text in found.conflict_examples])
