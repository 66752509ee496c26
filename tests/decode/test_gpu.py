"""What only a real GPU can show."""

import threading
import time
from contextlib import closing

import pytest
import torch

from gpuaug.decode import DecodedCache, Decoder, Header, choice, choose_decoder, nvimgcodec
from gpuaug.errors import ImageError
from tests.decode.samples import (
    CPU,
    CUDA,
    KINDS,
    NVIDIA_KINDS,
    by_nvidia_alone,
    by_pillow,
    cached,
    difference,
    hwc,
    jpeg,
    probed,
    run_python,
    with_missing_table,
)
from tests.decode.test_pixels import format_files

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::gpuaug.errors.GpuaugWarning")]

FILES = [jpeg(200 + index, 300 - index, seed=index) for index in range(64)]
HALF_A_SECOND_OF_CYCLES = 10**9


@pytest.fixture(params=KINDS)
def decoder(request):
    with closing(Decoder(request.param, CUDA, threads=2)) as decoder:
        yield decoder


def decode(decoder, files):
    return decoder.decode([probed(file) for file in files])


def assert_close(decoded, files):
    for pixels, file in zip(decoded, files, strict=True):
        assert pixels.device == CUDA
        assert difference(hwc(pixels), by_pillow(file)).max() <= 8


@pytest.mark.parametrize("kind", NVIDIA_KINDS)
def test_the_self_check_passes_and_jpegs_are_decoded_on_the_gpu(kind, record_property):
    assert choose_decoder(kind, CUDA) == kind
    assert choice.why_not_on_gpu(CUDA) is None
    record_property("has_jpeg_engine", choice.has_backend(nvimgcodec.ENGINE, CUDA))


@pytest.mark.parametrize("kind", NVIDIA_KINDS)
def test_the_output_is_one_flat_buffer_of_torchs(kind):
    before = torch.cuda.memory_allocated(CUDA)
    decoded = by_nvidia_alone(kind, CUDA, FILES)
    assert torch.cuda.memory_allocated(CUDA) - before >= sum(pixels.numel() for pixels in decoded)
    assert_close(decoded, FILES)
    assert decoded[1].data_ptr() == decoded[0].data_ptr() + decoded[0].numel()


def test_every_real_format_matches_the_cpu(decoder, data):
    images = [probed(path) for path in format_files(data)]
    expected = Decoder("pillow", CPU, threads=2).decode(images)
    for image, pixels, reference in zip(images, decoder.decode(images), expected, strict=True):
        assert difference(hwc(pixels), hwc(reference)).mean() < 3, image.name


def test_orientation_is_left_to_the_caller(decoder):
    files = [jpeg(200, 300, orientation=orientation) for orientation in range(1, 9)]
    assert_close(decode(decoder, files), files)


def test_bad_files_among_sixty_four(decoder):
    images = [probed(file) for file in FILES]
    images[0].data = with_missing_table(FILES[0])
    images[1].data, images[1].is_bare = b"not an image", False
    for _ in range(3):
        first, second, *rest = decoder.decode(images)
        assert isinstance(first, ImageError) and isinstance(second, ImageError)
        assert_close(rest, FILES[2:])


def test_a_scan_cut_short_before_its_end_marker_spares_the_batch(decoder):
    _, *rest = decode(decoder, [FILES[0][:-1500] + b"\xff\xd9", *FILES[1:]])
    assert_close(rest, FILES[1:])


def test_a_rebuilt_decoder_works(decoder, record_property):
    decode(decoder, FILES[:1])
    decoder.close()
    start = time.perf_counter()
    decoded = decode(decoder, FILES[:1])
    record_property("rebuild_ms", 1000 * (time.perf_counter() - start))
    assert_close(decoded, FILES[:1])


def test_a_batch_dropped_behind_a_long_kernel_is_not_overwritten(decoder):
    with torch.cuda.stream(torch.cuda.Stream(CUDA)):
        decoded = decode(decoder, FILES[:8])
        torch.cuda._sleep(HALF_A_SECOND_OF_CYCLES)
        copies = [pixels.clone() for pixels in decoded]
        del decoded
        for _ in range(8):
            decode(decoder, FILES[8:16])
        assert_close(copies, FILES[:8])


@pytest.mark.parametrize("kind", KINDS)
def test_graph_capture_while_a_batch_is_dropped(kind):
    # In a process of its own: a failed capture leaves CUDA unusable.
    script = """
        import sys, threading, torch
        from gpuaug.decode import Decoder
        from tests.decode.samples import CUDA, jpeg, probed

        decoder, stream = Decoder(sys.argv[1], CUDA, threads=2), torch.cuda.Stream(CUDA)
        def work():
            with torch.cuda.stream(stream):
                for _ in range(5):
                    decoder.decode([probed(jpeg())] * 8)
        work()
        graph, counter = torch.cuda.CUDAGraph(), torch.zeros(1, device=CUDA)
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            counter += 1
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
        graph.replay()
        assert counter.item() == 1
    """
    assert "Traceback" not in run_python(script, kind).stderr


@pytest.mark.parametrize("kind", KINDS)
def test_a_loader_under_the_asynchronous_allocator(kind):
    # Kornia's module makes the loader hand decoded pixels from its own stream to the caller's.
    script = """
        import os, sys
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
        import kornia.augmentation as K
        import gpuaug
        from tests.decode.samples import by_pillow, difference, hwc, jpeg

        files, flip = [gpuaug.read(jpeg())] * 16, K.RandomHorizontalFlip(p=1)
        for images in gpuaug.DataLoader(files, 4, transform=[flip], device="cuda", decoder=sys.argv[1]):
            assert difference(hwc((images[0] * 255).round().byte()), by_pillow(jpeg())[:, ::-1]).mean() < 3
    """
    run_python(script, kind)


@pytest.mark.whole_gpu
def test_memory_levels_off(decoder):
    def free_after(epochs):
        for _ in range(epochs):
            decoder.decode(images)
            decoder.decode([large, *images[:7]])
            torch.cuda.synchronize(CUDA)
        return torch.cuda.mem_get_info(CUDA)[0]

    images, large = [probed(file) for file in FILES], probed(jpeg(4000, 6000))
    assert free_after(8) - free_after(22) < 256 << 20


@pytest.mark.parametrize("kind", KINDS)
def test_a_clean_and_quiet_exit_without_close(kind):
    script = """
        import sys
        from gpuaug.decode import Decoder, choose_decoder
        from tests.decode.samples import CUDA, jpeg, probed

        decoder = Decoder(choose_decoder(sys.argv[1], CUDA), CUDA, threads=2)
        kept = decoder.decode([probed(jpeg())] * 8)
    """
    assert run_python(script, kind).stderr == ""


def test_a_cached_entry_is_complete_on_another_stream():
    cache = DecodedCache("10MB", CUDA)

    def put():
        with torch.cuda.stream(torch.cuda.Stream(CUDA)):
            pixels = torch.full((3, 500, 500), 7, dtype=torch.uint8, device=CUDA)
            torch.cuda._sleep(HALF_A_SECOND_OF_CYCLES)
            cache.put("key", Header("a.jpg", 500, 500, 1, True), pixels, 1)

    thread = threading.Thread(target=put)
    thread.start()
    thread.join()
    with torch.cuda.stream(torch.cuda.Stream(CUDA)):
        assert (cached(cache, "key") == 7).all()
