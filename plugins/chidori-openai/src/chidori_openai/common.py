"""What Chat Completions and Responses spell alike."""

import json
from typing import Any

from chidori.plugin import Block
from chidori_http.streaming import Dialect, OutputFormat, strict_schema


def output_formats(schema: dict[str, Any], dialect: Dialect) -> list[OutputFormat]:
    formats = [{"name": "output", "schema": schema, "strict": False}]
    if strict := strict_schema(schema, dialect):
        formats.insert(0, {"name": "output", "schema": strict, "strict": True})
    return formats


def arguments_text(use: Block) -> str:
    # Servers parse earlier arguments and reject broken ones. The call's result quotes those.
    return json.dumps(use["input"], ensure_ascii=False) if isinstance(use["input"], dict) else "{}"


def result_text(result: Block) -> str:
    # Neither protocol has a flag for a failed call.
    return f"Error: {result['content']}" if result.get("is_error") else str(result["content"])


def pdf_name(pdf: Block) -> str:
    """The API needs a name for the bytes, and tells their kind by its ending."""
    name = str(pdf.get("name") or "document")
    return name if name.lower().endswith(".pdf") else f"{name}.pdf"
