"""A pydicom plug-in for lossless and 12-bit JPEG. Of its own two, GDCM crashes on corrupt files
and the other is under the GPL."""

from typing import Any

from pydicom import uid
from pydicom.pixels import get_decoder

NAME = "gepoc"
DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit), ("imagecodecs",)
)
END_OF_IMAGE = b"\xff\xd9"


def register() -> None:
    for syntax in DECODER_DEPENDENCIES:
        if NAME not in get_decoder(syntax).available_plugins:
            get_decoder(syntax).add_plugin(NAME, (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(stream: bytes, runner: Any) -> bytes:
    import imagecodecs

    # libjpeg would make up the missing rows.
    if END_OF_IMAGE not in stream:
        raise ValueError("the JPEG stream ends early")
    pixels = imagecodecs.jpeg8_decode(stream)
    return pixels.astype(f"<u{runner.bits_allocated // 8}", copy=False).tobytes()
