"""The fields that the internal topics' keys and values are made of."""

import struct

INT16, INT32, INT64 = struct.Struct(">h"), struct.Struct(">i"), struct.Struct(">q")


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def text(text: str | None) -> bytes:
    return b"\xff\xff" if text is None else INT16.pack(len(data := text.encode())) + data


class Fields:
    """Reads what only a coordinator can have written."""

    def __init__(self, data: bytes, *versions: bytes) -> None:
        if not data.startswith(versions):
            raise ValueError(f"A coordinator's record has the unknown version 0x{data[:2].hex()}")
        self._data, self._position = data, INT16.size

    def number(self, width: struct.Struct) -> int:
        number: int = width.unpack_from(self._data, self._position)[0]
        self._position += width.size
        return number

    def varint(self) -> int:
        [byte] = self.take(1)
        return byte if byte < 0x80 else byte & 0x7F | self.varint() << 7

    def blob(self) -> bytes:
        return self.take(self.number(INT32))

    def text(self) -> str:
        return self.take(self.number(INT16)).decode()

    def nullable_text(self) -> str | None:
        return None if (size := self.number(INT16)) < 0 else self.take(size).decode()

    def take(self, size: int) -> bytes:
        self._position += size
        return self._data[self._position - size : self._position]
