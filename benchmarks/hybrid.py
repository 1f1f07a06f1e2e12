"""`hybrid` beside the same encoder in the `transformers` library: accuracy, training time and prediction rate."""

import json
import math
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import gramnet
from benchmarks.common import accuracy, arguments, best_seconds, in_own_process, plan_of, print_header, print_row, read
from benchmarks.speed import fresh_rate
from gramnet.models.pretrained import encoder_folder

SETS = "ag_news_half,sst2,mr,trec,banking77,clinc150"
PIPELINE_BYTES = 30_000  # of test texts; it would take minutes over all of them
BATCHES = (1, 8, 32, 128)


def peer(settings: Any, classes: int) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    transformers.set_seed(0)
    folder = encoder_folder(settings.encoder, settings.revision, weights=True)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=classes)
    return model, transformers.AutoTokenizer.from_pretrained(folder, model_max_length=settings.max_tokens)


def pipeline_rate(settings: Any, classes: int, texts: list[str]) -> float:
    """In fp32 on the CPU, at the best batch size. Its speed does not depend on the weights, so they are not tuned."""
    import transformers

    model, tokenizer = peer(settings, classes)
    pipeline = transformers.pipeline("text-classification", model, tokenizer=tokenizer, device="cpu", truncation=True)
    texts = texts[:: sum(map(len, texts)) // PIPELINE_BYTES + 1]
    pipeline(texts[:8], batch_size=8)
    return max(len(texts) / best_seconds(lambda n=size: pipeline(texts, batch_size=n), 1) for size in BATCHES)


def trainer(folder: Path, words: list[str]) -> tuple[float, float]:
    """Seconds and accuracy, with `transformer`'s rows, encoder, epochs, batch size and precision."""
    import torch
    import transformers

    from gramnet.runtime.devices import choose_device, uses_bf16

    plan = plan_of("transformer", folder, *words)
    rows, training, labels = plan.splits.train, plan.config.training, plan.splits.labels
    started, device = time.perf_counter(), choose_device(training.device)
    model, tokenizer = peer(plan.config.model, len(labels))

    def encoded(texts: list[str], targets: list[int]) -> list[dict[str, Any]]:
        pairs = zip(tokenizer(texts, truncation=True)["input_ids"], targets, strict=True)
        return [{"input_ids": ids, "labels": target} for ids, target in pairs]

    with tempfile.TemporaryDirectory() as scratch:
        options = transformers.TrainingArguments(
            scratch, num_train_epochs=training.epochs, per_device_train_batch_size=training.batch_size,
            per_device_eval_batch_size=64, learning_rate=1e-4, warmup_steps=0.05, save_strategy="no", report_to=[],
            use_cpu=device.type == "cpu", bf16=uses_bf16(training.precision, device), disable_tqdm=True,
        )  # fmt: skip
        data = encoded(list(rows.texts), rows.targets.tolist())
        fit = transformers.Trainer(model, options, train_dataset=data, processing_class=tokenizer)
        fit.remove_callback(transformers.PrinterCallback)
        fit.train()
        seconds, (texts, truth) = time.perf_counter() - started, read(folder, "test")
        with torch.no_grad():
            chosen = fit.predict(encoded(texts, [0] * len(texts))).predictions.argmax(1)
    return seconds, accuracy([labels[i] for i in chosen], truth)


def finished(model: str, folder: Path, options: Any) -> tuple[Path, dict[str, Any]]:
    if not ((run := options.runs / f"{folder.name}-{model}") / "metrics.json").exists():
        gramnet.train(None, options.set, data=folder, model=model, out=run, resume=True)
    return run, json.loads((run / "metrics.json").read_bytes())


def compare_training(options: Any) -> None:
    print_header("data", "`transformer`, seconds", "accuracy", "`Trainer`, seconds", "accuracy", "gramnet is faster by")
    for name in options.sets:
        metrics = finished("transformer", options.data / name, options)[1]
        ours, (theirs, score) = metrics["training_seconds"], in_own_process(trainer, options.data / name, options.set)
        print_row([name, ours, f"{metrics['test']['accuracy']:.2%}", theirs, f"{score:.2%}", f"{theirs / ours:.2f}"])


def compare_prediction(options: Any) -> None:
    names = ("encoder", "accuracy", "minutes", "reach it", "texts/s", "pipeline", "x pipeline")
    print_header("data", *names)
    scores, ratios = [], []
    for name in options.sets:
        run, metrics = finished("hybrid", options.data / name, options)
        classifier, test = gramnet.load(run, "cpu"), metrics["test"]
        last = classifier.model.settings.members[-1]
        ours = in_own_process(fresh_rate, run, options.data / name, 200)
        theirs = in_own_process(pipeline_rate, last, len(classifier.labels), read(options.data / name, "test")[0])
        scores.append(test["accuracy"])
        ratios.append(ours / theirs)
        cells = [name, f"{Path(last.encoder).name}, {last.tuning}", f"{scores[-1]:.2%}"]
        cells += [f"{metrics['training_seconds'] / 60:.1f}", f"{[*test['reached'].values()][-1]:.0%}"]
        print_row([*cells, ours, theirs, f"{ratios[-1]:.1f}"])
    print_row(
        ["mean", "", f"{statistics.mean(scores):.2%}", *[""] * 4, f"{math.prod(ratios) ** (1 / len(ratios)):.1f}"]
    )


def main() -> None:
    parser = arguments(__doc__, SETS)
    parser.add_argument("--runs", type=Path, default=Path("runs/hybrid"), help="finished runs there are reused")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for gramnet")
    parser.add_argument("--trainer", action="store_true", help="time `transformer` beside the Trainer instead")
    options = parser.parse_args()
    (compare_training if options.trainer else compare_prediction)(options)


if __name__ == "__main__":
    main()
