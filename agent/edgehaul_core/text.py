"""Text from files and devices, which is not trusted."""


def decode(raw: bytes) -> str:
    """Text from a file. Bytes that are not UTF-8 are spelled as `\\xff`, so the result always encodes."""
    return raw.decode("utf-8", "backslashreplace")


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
