"""Reads a response through a library, so that it is recorded in parts."""

import urllib.request

import chidori


@chidori.agent
def main(url: str) -> list:
    with urllib.request.urlopen(f"{url}/lines") as response:
        return [line.decode() for line in response]
