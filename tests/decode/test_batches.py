import dataclasses
import os
import threading
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import torch

from gpuaug.decode import Decoder, Files
from gpuaug.decode.dali import DaliDecoder, define_pipeline
from gpuaug.decode.tuning import Tuning
from gpuaug.errors import GpuaugWarning, ImageError
from gpuaug.pixels import Pixels
from tests.decode.samples import (
    CPU,
    NVIDIA_KINDS,
    by_pillow,
    encode,
    hwc,
    jpeg,
    needs_dali,
    needs_nvimgcodec,
    picture,
    probed,
    run_python,
    with_missing_table,
    with_stray_bytes,
)
from tests.python_lines import lines_run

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
    # As if the screen had let them through. Those with a missing table really are bare.
    images = [
        probed(file)
        if index not in bad
        else dataclasses.replace(probed(FILES[index]), name=f"#{index}", data=file, is_bare=index >= 32)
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
    (result,) = decoder.decode([dataclasses.replace(probed(encode(picture(), "PNG")), width=8)])
    assert "decodes to 56x40, not to 8x40" in str(result)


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
def test_the_hand_off_to_dali_runs_no_python_for_each_file():
    decoder, counts = Decoder("dali", CPU, threads=1), []
    for count in (64, 64, 4):  # the first builds the pipeline
        files, pixels = Files.of([probed(FILES[0])] * count), Pixels(count)
        counts.append(lines_run(partial(decoder.decode_into, pixels, files)))
        assert not pixels.lacks(files.number).any()
    assert 0 < counts[1] == counts[2]


@needs_dali
def test_the_mixed_graph_serialises():
    graph = define_pipeline("mixed", None, max_batch_size=18, threads=2).serialize()
    assert b"mixed" in graph
    for name, value in vars(Tuning(0.5, 0, False)).items():
        tuned = define_pipeline("mixed", None, 18, 2, tuning=Tuning(**{name: value})).serialize()
        assert name == "most_threads" or argument(name, tuned) != argument(name, graph)


def argument(name, graph):
    """The bytes that follow an argument's name in a serialised graph, among which is its value."""
    return graph[graph.index(name.encode()) :][: len(name) + 40]


@needs_dali
def test_a_failure_of_dali_itself_is_a_warning():
    decoder = Decoder("dali", CPU, threads=1)
    decoder._nvidia = DaliDecoder(torch.device("cuda", 99), threads=1)
    with pytest.warns(GpuaugWarning, match="DALI failed on a batch"):
        assert_decoded(decoder.decode([probed(FILES[0])]), FILES[:1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_use():
    script = """
        import os, signal, sys
        from gpuaug.decode import Decoder
        from tests.decode.samples import *

        files = [jpeg(), jpeg(seed=1), encode(picture(), "GIF"), encode(picture(), "BMP")]
        def check(decoder):
            for file, pixels in zip(files, decoder.decode([probed(file) for file in files])):
                assert (hwc(pixels) == by_pillow(file)).all()

        kinds = ["pillow", *["dali"] * HAS_DALI, *["nvimgcodec"] * HAS_NVIMGCODEC]
        used, closed, left = ([Decoder(kind, CPU, threads=2) for kind in kinds] for _ in range(3))
        for decoder in used + closed + left:
            check(decoder)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            for decoder in used:
                check(decoder)
            for decoder in closed:
                decoder.close()
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
        for decoder in left:
            check(decoder)
    """
    assert "Traceback" not in run_python(script).stderr


@pytest.mark.parametrize("kind", NVIDIA_KINDS)
def test_threads_that_hold_gpu_memory_are_capped(kind):
    assert Decoder(kind, torch.device("cuda", 0), threads=64)._nvidia._threads == 8
    assert Decoder(kind, CPU, threads=64)._nvidia._threads == 64


@needs_nvimgcodec
@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_nvidias_parser_reads_every_bare_file_as_we_do():
    """One that it cannot parse would crash DALI."""
    from nvidia.nvimgcodec import CodeStream

    small = picture(16, 24)
    options = [{}, {"progressive": True}, {"mode": "L"}, {"orientation": 6}, {"mode": "CMYK"}]
    files = [encode(small, **each) for each in options]
    files += [
        encode(small, "PNG", orientation=6),
        encode(small, "WEBP"),
        encode(small, "WEBP", lossless=True),
    ]
    random, bare = np.random.default_rng(0), 0
    for file in files:
        original = np.frombuffer(file, np.uint8)
        for _ in range(600):
            mutant, places = original.copy(), random.integers(2, min(len(file), 230), random.integers(1, 4))
            mutant[places] = random.choice([0, 1, 3, 4, 5, 0xC0, 0xE1, 0xEE, 0xFF], len(places))
            with suppress(ImageError):
                if (image := probed(mutant, max_pixels=100_000)).is_bare:
                    stream, bare = CodeStream(image.data), bare + 1
                    assert (stream.height, stream.width) == (image.height, image.width)
    assert bare > 1500
