"""The three networks on small samples of the large benchmarks, read through `datasets` as the hub's copies are."""

import os
import tempfile
from pathlib import Path

import gramnet
from benchmarks.common import CONFIGS, arguments, print_header, print_row, read

NETWORKS = ("word_cnn", "lstm", "char_cnn_small")


def as_repository(folder: Path, copy: Path) -> str:
    """Parquet files with a ClassLabel column."""
    import datasets

    names = sorted(set(read(folder, "train")[1]))
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=names))
    for split in (path.name.partition(".")[0] for path in folder.glob("*.jsonl.gz")):
        texts, labels = read(folder, split)
        table = {"text": texts, "label": list(map(names.index, labels))}
        datasets.Dataset.from_dict(table, features).to_parquet(copy / f"{split}.parquet")
    return f"hf:{copy}"


def main() -> None:
    parser = arguments(__doc__, "dbpedia_sample,yelp_full_sample,amazon_full_sample")
    parser.add_argument("--epochs", default="auto")
    parser.add_argument("--configs", nargs="+", default=NETWORKS)
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"  # or `datasets` reports even a local load to the hub
    print_header("data", *(f"`{name}`" for name in options.configs))
    for name in options.sets:
        with tempfile.TemporaryDirectory() as scratch:
            source, settings = (
                as_repository(options.data / name, Path(scratch, name)),
                {"training.epochs": options.epochs},
            )
            runs = (
                gramnet.train(CONFIGS / f"{n}.yaml", settings, data=source, out=Path(scratch, n))
                for n in options.configs
            )
            print_row([name, *(f"{100 * gramnet.evaluate(run).accuracy:.1f}" for run in runs)])


if __name__ == "__main__":
    main()
