import dataclasses
import os
import threading

import numpy as np
import pytest
import torch
from PIL import ImageFile

from gpuaug.decode import Decoder
from gpuaug.decode.dali import DaliDecoder, define_pipeline
from gpuaug.decode.markers import scan_jpeg
from gpuaug.errors import GpuaugWarning, ImageError
from tests.decode.samples import (
    CPU,
    KINDS,
    by_pillow,
    encode,
    hwc,
    jpeg,
    needs_dali,
    picture,
    probed,
    run_python,
    with_missing_table,
    with_stray_bytes,
)

FILES = [jpeg(20 + index, 90 - index, seed=index) for index in range(64)]


def assert_decoded(decoded, files):
    for pixels, file in zip(decoded, files, strict=True):
        np.testing.assert_array_equal(hwc(pixels), by_pillow(file))


def test_a_batch_is_one_packed_buffer(decoder):
    decoded = decoder.decode([probed(file) for file in FILES[:5]])
    address = decoded[0].data_ptr()
    for pixels in decoded:
        assert pixels.data_ptr() == address
        assert pixels.stride() == (1, 3 * pixels.shape[2], 3)
        address += pixels.numel()


def test_any_batch_size_and_earlier_batches_stay_intact(decoder):
    batches = [FILES[:2], [], FILES[2:3], FILES[3:40], [], FILES[40:43]]
    decoded = [decoder.decode([probed(file) for file in files]) for files in batches]
    decoder.close()
    for pixels, files in zip(decoded, batches, strict=True):
        assert_decoded(pixels, files)


def test_bad_files_among_sixty_four(decoder):
    png = encode(picture(), "PNG")
    bad = {
        0: b"",
        7: b"not an image",
        20: FILES[20][:-40],
        31: png[: len(png) // 2],
        32: with_missing_table(FILES[32]),
        63: with_missing_table(FILES[63]),
    }
    odd = {5: encode(picture(), "GIF"), 40: with_stray_bytes(FILES[40])}
    files = [(bad | odd).get(index, file) for index, file in enumerate(FILES)]
    # Past the header screen, as if it had missed them: the decoder must hold by itself.
    images = [
        probed(file)
        if index not in bad
        else dataclasses.replace(probed(FILES[index]), name=f"#{index}", data=file)
        for index, file in enumerate(files)
    ]
    for _ in range(4):
        decoded = decoder.decode(images)
        errors = {
            index: result.source for index, result in enumerate(decoded) if isinstance(result, ImageError)
        }
        assert errors == {index: f"#{index}" for index in bad}
        good = [index for index in range(64) if index not in bad]
        assert_decoded([decoded[index] for index in good], [files[index] for index in good])
    assert_decoded(decoder.decode([probed(file) for file in FILES]), FILES)


@pytest.mark.parametrize(("bad", "good"), [(2, 0), (1, 3), (10, 3)])
def test_any_number_of_files_that_fail_in_the_codec(decoder, bad, good):
    files = [with_missing_table(file) for file in FILES[:bad]] + FILES[:good]
    decoded = decoder.decode([probed(file) for file in files])
    assert [type(result) for result in decoded[:bad]] == [ImageError] * bad
    assert_decoded(decoded[bad:], FILES[:good])
    assert decoded[0].__traceback__ is None, "a listed error would keep the batch alive"
    assert_decoded(decoder.decode([probed(FILES[0])]), FILES[:1])


def test_a_size_other_than_the_probed_one_is_an_error(decoder):
    (result,) = decoder.decode([dataclasses.replace(probed(jpeg()), width=8)])
    assert "decodes to 56x40, not to 8x40" in str(result)


def test_truncation_is_an_error_though_pillow_is_told_to_allow_it(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(ImageError, match="truncated"):
        probed(jpeg()[:-40])


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM"])
def test_mutated_headers_only_give_our_errors(decoder, format):
    random = np.random.default_rng(0)
    original = np.frombuffer(encode(picture(16, 24), format, orientation=6), np.uint8)
    images = []
    for _ in range(80):
        mutant = original.copy()
        places = random.integers(0, min(len(mutant), random.choice([40, 250, 700])), random.integers(1, 4))
        mutant[places] = random.integers(0, 256, len(places))
        try:
            images.append(probed(mutant, max_pixels=100_000))
        except ImageError as error:
            assert error.source == f"<{len(mutant)} bytes>"
    assert images
    for image, result in zip(images, decoder.decode(images), strict=True):
        assert isinstance(result, ImageError) or result.shape == (3, image.height, image.width)


def test_one_thread_starts_no_other_and_close_ends_the_pool():
    images = [probed(file) for file in FILES[:8]]
    before = set(threading.enumerate())
    single, pooled = Decoder("pillow", CPU, threads=1), Decoder("pillow", CPU, threads=3)
    single.decode(images)
    assert set(threading.enumerate()) <= before
    pooled.decode(images)
    pooled.close()
    assert set(threading.enumerate()) <= before


@needs_dali
def test_the_mixed_graph_serialises():
    graph = define_pipeline("mixed", None, max_batch_size=18, threads=2).serialize()
    assert b"mixed" in graph


@needs_dali
def test_a_failure_of_dali_itself_is_a_warning():
    decoder = Decoder("dali", CPU, threads=1)
    decoder._dali = DaliDecoder(torch.device("cuda", 99), threads=1)
    with pytest.warns(GpuaugWarning, match="DALI failed on a batch"):
        assert_decoded(decoder.decode([probed(FILES[0])]), FILES[:1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("kind", KINDS)
def test_fork_after_use(kind):
    script = """
        import os, signal, sys
        from gpuaug.decode import Decoder
        from tests.decode.samples import *

        files = [jpeg(), encode(picture(), "GIF"), encode(picture(), "BMP")]
        def check(decoder):
            for file, pixels in zip(files, decoder.decode([probed(file) for file in files])):
                assert (hwc(pixels) == by_pillow(file)).all()

        used, closed, left = decoders = [Decoder(sys.argv[1], CPU, threads=2) for _ in range(3)]
        for decoder in decoders:
            check(decoder)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            check(used)
            closed.close()
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
        check(left)
    """
    assert "Traceback" not in run_python(script, kind).stderr


@needs_dali
def test_dali_parses_every_header_that_is_spared_its_screen():
    from nvidia.nvimgcodec import CodeStream

    random, spared = np.random.default_rng(0), 0
    for options in ({}, {"progressive": True}, {"mode": "L"}, {"orientation": 6}, {"mode": "CMYK"}):
        original = np.frombuffer(jpeg(16, 24, **options), np.uint8)
        for _ in range(2000):
            mutant, places = original.copy(), random.integers(2, 230, random.integers(1, 4))
            mutant[places] = random.choice([0, 1, 3, 4, 5, 0xC0, 0xE1, 0xEE, 0xFF], len(places))
            if (frame := scan_jpeg(data := mutant.tobytes())) and frame.is_bare and frame.bits == 8:
                stream, spared = CodeStream(data), spared + 1
                assert (stream.height, stream.width) == (frame.height, frame.width)
    assert spared > 3000
