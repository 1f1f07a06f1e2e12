"""Kills the default blend at random moments, resumes it, and compares its model with an unbroken run's."""

import random
import subprocess
import tempfile
from pathlib import Path

from benchmarks.common import GRAMNET, arguments, measured


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    settings = ["training.checkpoint_seconds=0.1", "training.device=cpu"]
    command = [*GRAMNET, "train", "--data", options.data / "trec", *settings, "--resume", "--out"]
    with tempfile.TemporaryDirectory() as scratch:
        seconds = measured(*command, Path(scratch, "whole"))[0]
        # A manifest names its weights by their digest, so equal manifests mean equal weights.
        whole, draw, killed, same = Path(scratch, "whole/model/model.json").read_bytes(), random.Random(0), 0, []
        while killed < options.kills:
            run = Path(scratch, f"killed{len(same)}")
            while True:
                with subprocess.Popen([*command, run], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
                    try:
                        assert process.wait(draw.uniform(0.1, 0.9) * seconds if killed < options.kills else None) == 0
                        break
                    except subprocess.TimeoutExpired:
                        process.kill()
                        killed += 1
            same.append((run / "model/model.json").read_bytes() == whole)
    print(f"{killed} kills in {len(same)} runs; {sum(same)} ended with exactly the unbroken run's model.")


if __name__ == "__main__":
    main()
