"""The exceptions that users see as a message, not as a traceback."""

from collections.abc import Iterator


class Refusal(Exception):
    """Work that cannot be done right. The message names the file, the cause and the remedy."""


class NotAScan(Refusal):
    """A scout, dose report or label map: ignored when it is found beside scans, refused when it is asked for."""


class LabelInDicom(NotAScan):
    """A DICOM SEG."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """`error`, then what it was raised from, and so on: MONAI wraps whatever a transform or a component raises."""
    while error is not None:
        yield error
        error = error.__cause__


def find_refusal(error: BaseException) -> Refusal | None:
    return next((cause for cause in causes(error) if isinstance(cause, Refusal)), None)


def one_line(error: BaseException) -> str:
    """What a library's exception says, fit to end a sentence of ours."""
    return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
