"""The standard benchmarks by name, and any `hf:owner/name`. The only data code that uses the network."""

import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from gramnet.data.table import Table
from gramnet.errors import InputError
from gramnet.runtime.atomic import replacing

_LOCAL = "To use local files, pass a file, or a folder with train.* and test.*, as --data."


@dataclass(frozen=True)
class Benchmark:
    location: str  # a hub repository, or the address of an archive of Zhang's CSV files
    text: tuple[str, ...]
    train_rows: int
    test_rows: int
    label: str = "label"
    escaped_newlines: bool = False  # in AG News the same two characters are a stray backslash before a word
    test_split: str = "test"


_TITLED = ("title", "content")
_AMAZON_FULL = "https://s3.amazonaws.com/fast-ai-nlp/amazon_review_full_csv.tgz"
_YAHOO = ("question_title", "question_content", "best_answer")
BENCHMARKS = {
    "ag_news": Benchmark("fancyzhx/ag_news", ("text",), 120_000, 7_600),
    "dbpedia": Benchmark("fancyzhx/dbpedia_14", _TITLED, 560_000, 70_000),
    "yelp_polarity": Benchmark("fancyzhx/yelp_polarity", ("text",), 560_000, 38_000, escaped_newlines=True),
    "yelp_full": Benchmark("Yelp/yelp_review_full", ("text",), 650_000, 50_000, escaped_newlines=True),
    "amazon_polarity": Benchmark("fancyzhx/amazon_polarity", _TITLED, 3_600_000, 400_000, escaped_newlines=True),
    "amazon_full": Benchmark(_AMAZON_FULL, ("text",), 3_000_000, 650_000, escaped_newlines=True),
    "yahoo_answers": Benchmark("community-datasets/yahoo_answers_topics", _YAHOO, 1_400_000, 60_000, "topic", True),
    "sogou_news": Benchmark("community-datasets/sogou_news", _TITLED, 450_000, 60_000, escaped_newlines=True),
    "imdb": Benchmark("stanfordnlp/imdb", ("text",), 25_000, 25_000),
    # The labels of SST-2's test split are withheld.
    "sst2": Benchmark("stanfordnlp/sst2", ("sentence",), 67_349, 872, test_split="validation"),
    "sms_spam": Benchmark("ucirvine/sms_spam", ("sms",), 5_574, 0),
}


def load_repository(repository: str) -> Any:
    """A `datasets.DatasetDict`. `owner/name:subset` picks one configuration of the set."""
    import datasets

    name, _, subset = repository.partition(":")
    try:
        return datasets.load_dataset(name, subset or None)
    except Exception as error:  # the clients' errors share no base class
        raise InputError(f"Cannot load {repository} from the hub: {str(error).strip()} {_LOCAL}") from None


def dataset_tables(dataset: Any, origin: str) -> Iterator[Table]:
    """The rows of a `datasets.Dataset`, with its class names."""
    from gramnet.data.formats.parquet import arrow_tables  # which imports Arrow

    schema = dataset.features.arrow_schema if dataset.features else None
    batches = dataset.with_format("arrow").iter(batch_size=4096)
    return arrow_tables((batch.replace_schema_metadata(schema and schema.metadata) for batch in batches), origin)


def fetch_archive(address: str) -> Path:
    """A folder with the archive's train.csv and test.csv, downloaded once."""
    import datasets
    from huggingface_hub.file_download import http_get  # which goes on where a transfer stalled

    folder = Path(datasets.config.HF_DATASETS_CACHE, "gramnet", address.rpartition("/")[2].partition(".")[0])
    missing = {name for name in ("train.csv", "test.csv") if not (folder / name).exists()}
    if missing:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryFile(dir=folder) as download:
                http_get(address, download)  # type: ignore[arg-type]
                download.seek(0)
                _unpack(download, missing, folder)
        except Exception as error:  # the client's errors share no base class
            raise InputError(f"Cannot download {address} ({error}). {_LOCAL}") from None
    return folder


def _unpack(download: IO[bytes], names: set[str], folder: Path) -> None:
    with tarfile.open(fileobj=download, mode="r|gz") as archive:
        for member in archive:
            name = member.name.rpartition("/")[2]  # only these names are ever written
            if name in names and member.isfile() and (content := archive.extractfile(member)):
                with replacing(folder / name) as draft, draft.open("wb") as file:
                    shutil.copyfileobj(content, file)
