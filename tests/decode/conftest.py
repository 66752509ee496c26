import warnings
from contextlib import closing

import pytest

from gpuaug.decode import Decoder
from gpuaug.errors import GpuaugWarning
from tests.decode.samples import CPU, KINDS


@pytest.fixture(params=KINDS)
def decoder(request):
    with warnings.catch_warnings(), closing(Decoder(request.param, CPU, threads=2)) as decoder:
        # A batch that is handed to Pillow whole must not pass for one that another decoded.
        warnings.simplefilter("error", GpuaugWarning)
        yield decoder
