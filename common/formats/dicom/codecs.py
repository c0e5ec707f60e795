"""imagecodecs as a pydicom decoder plugin, for every kind of JPEG."""

from collections.abc import Callable
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

PLUGIN = "tomobundles"
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, imagecodecs.jpeg_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys(
        (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K),
        imagecodecs.jpeg2k_decode,
    ),
}
DECODER_DEPENDENCIES = dict.fromkeys(_DECODERS, ("imagecodecs",))
_END_OF_IMAGE = b"\xff\xd9"


def is_available(syntax: str) -> bool:
    return syntax in _DECODERS


def decode_frame(source: bytes, runner: Any) -> bytes:
    # Some decoders fill the rest of a stream that was cut short with grey, and say nothing.
    if _END_OF_IMAGE not in source[-16:]:
        raise ValueError("the compressed pixels are cut short")
    pixels = _DECODERS[runner.transfer_syntax](source)
    return pixels.astype(f"<{pixels.dtype.kind}{runner.bits_allocated // 8}", copy=False).tobytes()


def plugin_for(syntax: str) -> str:
    """The `decoding_plugin` to ask pydicom for: ours, which this registers, or any of its own."""
    if not is_available(syntax):
        return ""
    decoder = get_decoder(syntax)
    if PLUGIN not in decoder.available_plugins:
        decoder.add_plugin(PLUGIN, (__name__, "decode_frame"))
    return PLUGIN
