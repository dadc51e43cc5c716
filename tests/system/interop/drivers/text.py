"""Scenarios speak in text, so that JSON can carry their records. None is a null."""


def encoded(text):
    return None if text is None else text.encode()


def decoded(data):
    return None if data is None else bytes(data).decode()


def encoded_headers(headers):
    return [(name, encoded(value)) for name, value in headers.items()]


def row(partition, offset, key, value, headers):
    return [partition, offset, decoded(key), decoded(value), {name: decoded(data) for name, data in headers}]


def row_of(record):
    return row(record.partition, record.offset, record.key, record.value, record.headers)
