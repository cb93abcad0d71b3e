"""Train without the rarest classes, delete those training images, and extend with the rarest alone.

Both files are Parquet with a class label column, as the Hugging Face hub has them.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet

import tailwise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--recipe", required=True)
    parser.add_argument("--late", type=int, default=3, help="how many of the rarest classes come by extending")
    parser.add_argument("--out", type=Path, required=True, help="gets the models `early` and `extended`")
    arguments = parser.parse_args()
    table = pyarrow.parquet.read_table(arguments.train)
    labels = table["label"].to_numpy()
    is_late = np.isin(labels, np.argsort(np.bincount(labels))[: arguments.late])
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "images.parquet"
        pyarrow.parquet.write_table(table.filter(~is_late), file)
        tailwise.train(file, arguments.out / "early", recipe=arguments.recipe, resume=True)
        pyarrow.parquet.write_table(table.filter(is_late), file)
        early = tailwise.load(arguments.out / "early")
        model = early.extend(file, arguments.out / "extended", test=arguments.test, resume=True)
    print({name: model.metrics["test"][name] for name in ("balanced_accuracy", "accuracy")})


if __name__ == "__main__":
    main()
