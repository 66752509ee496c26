"""A JSON file, as programs and people write it. msgspec builds only the fields that a schema names."""

import re
from typing import Any, NoReturn

import msgspec

from gpuaug.datasets._files import Files
from gpuaug.datasets._report import BadFile, Report
from gpuaug.datasets._text import decode, read_bytes

MAX_JSON_BYTES = 8 << 30

STRING = rb'"(?:[^"\\]++|\\.)*+"?'
# Group 1 is ordinary JSON. The rest is what Python's `json` and people add: NaN, comments, a last comma.
_EXTENSIONS = re.compile(
    rb'((?:[^"NI/,-]++|' + STRING + rb"|,(?!\s*+[\]}])|-(?!I))++)|NaN|-?Infinity|//[^\n]*|/\*.*?(?:\*/|\Z)|,",
    re.S,
)


class JsonText:
    def __init__(self, path: str, files: Files, report: Report, limit: int = MAX_JSON_BYTES) -> None:
        self.path = path
        self._report = report
        self._data = read_bytes(path, limit)
        self._encoding = files.encoding
        self._decoded = self._standard = False
        if self._encoding:
            self._decode()

    def parse(self, schema: Any) -> Any:
        try:
            return msgspec.json.decode(self._data, type=schema, strict=False)
        except RecursionError:
            raise BadFile(self.path, None, "its JSON is nested too deeply") from None
        except msgspec.ValidationError as error:
            self._refuse_value(str(error))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if not self._data.strip():
                raise BadFile(self.path, None, "is empty") from None
            if self._standard or ("truncated" in str(error) and b"\0" not in self._data):
                byte = re.search(r"\(byte (\d+)\)", str(error))
                line = self._data.count(b"\n", 0, int(byte[1]) if byte else None) + 1
                raise BadFile(self.path, line, f"not valid JSON: {error}") from None
        # Files that need rewriting are rare, so the others do not pay for looking.
        self._decode()
        self._data, self._standard = _EXTENSIONS.sub(_standard_form, self._data), True
        return self.parse(schema)

    def _decode(self) -> None:
        if not self._decoded:
            text = decode(self._data, self.path, self._report, self._encoding)
            self._data, self._decoded = text.encode("utf-8", "replace"), True

    def _refuse_value(self, message: str) -> NoReturn:
        raise BadFile(self.path, None, message) from None


def _standard_form(match: re.Match[bytes]) -> bytes:
    if match[1] is not None:
        return match[1]
    return b"\n" * match[0].count(b"\n") if match[0].startswith((b"/", b",")) else b"null"
