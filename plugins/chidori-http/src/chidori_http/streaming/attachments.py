"""Encodes the images and PDFs of a request."""

import base64

from chidori import ModelError
from chidori.plugin import Block

_COMMON_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def base64_data(attachment: Block) -> str:
    return base64.b64encode(attachment["data"]).decode("ascii")


def attachment_url(attachment: Block) -> str:
    """Return where the attachment is, or a data URL that holds it."""
    if "url" in attachment:
        return str(attachment["url"])
    return f"data:{attachment['media_type']};base64,{base64_data(attachment)}"


def require_common_image(image: Block, api: str) -> None:
    """Raise ModelError for bytes in a format that neither OpenAI nor Anthropic reads."""
    if "url" not in image and image["media_type"] not in _COMMON_IMAGE_TYPES:
        raise ModelError(
            f"{api} cannot take {image.get('name') or 'an image'} of type {image['media_type']}. "
            "Convert it to PNG, JPEG, GIF or WebP."
        )
