"""Images and PDFs in prompts."""

import os
import re
from typing import Any

from chidori.errors import UsageError

Attachment = bytes | str | os.PathLike[str]
"""The content itself, a file's path, or an http(s) URL for the provider to fetch."""

_MEDIA_TYPES = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8": "image/gif",
    rb"RIFF....WEBP": "image/webp",
    rb"\s*%PDF-": "application/pdf",
}


def block_of(attachment: Attachment) -> dict[str, Any]:
    if isinstance(attachment, str) and attachment.startswith(("http://", "https://")):
        is_pdf = re.split("[?#]", attachment)[0].lower().endswith(".pdf")
        return {"type": "pdf" if is_pdf else "image", "url": attachment}
    if isinstance(attachment, bytes):
        data, named = attachment, {}
    else:
        with open(attachment, "rb") as file:
            data, named = file.read(), {"name": os.path.basename(attachment)}
    for magic, media_type in _MEDIA_TYPES.items():
        if re.match(magic, data, re.DOTALL):
            kind = "pdf" if media_type.endswith("pdf") else "image"
            return {"type": kind, "media_type": media_type, "data": data, **named}
    raise UsageError(
        f"{named.get('name', 'An attachment')} is not a PNG, JPEG, GIF, WebP or PDF. "
        "Convert it, or put its text in the prompt."
    )
