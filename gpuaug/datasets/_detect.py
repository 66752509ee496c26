"""Works out which format a path holds."""

from gpuaug.datasets import _voc
from gpuaug.datasets._source import Request, Source
from gpuaug.errors import DatasetError

FORMATS = ("voc",)


def find_source(path: str, request: Request) -> Source:
    if source := _voc.find(path, request):
        return source
    raise DatasetError(f"found no dataset in {path!r}")
