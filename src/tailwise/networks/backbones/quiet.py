"""Keeping transformers from drawing a bar, and from listing the classifier's weights that we leave out."""

from collections.abc import Iterator

from tailwise.common.borrowing import borrowed


@borrowed
def quiet() -> Iterator[None]:
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
