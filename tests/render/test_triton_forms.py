"""The Triton kernels between passes against Kornia's forms: in the interpreter, and on a GPU."""

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import transforms as T
from gpuaug.plan import effects
from gpuaug.plan.program import Measure
from gpuaug.render import backends
from gpuaug.transforms import _neighbours as neighbours
from tests.render.conftest import Renderer, levels_apart
from tests.transforms.helpers import noise, share_differing, to_bytes

pytest.importorskip("triton")

from gpuaug.render.gpu import draw, forms, measures

in_the_interpreter = pytest.mark.skipif(torch.cuda.is_available(), reason="needs Triton's interpreter")


@pytest.fixture(
    params=[pytest.param("cpu", marks=in_the_interpreter), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def triton(request, monkeypatch):
    if request.param == "cpu":  # the interpreter's time goes by programs, and passes are not the subject here
        monkeypatch.setitem(draw.LAUNCH, "BLOCK", 4096)
    return Renderer("triton", request.param)


class Step(T.Transform):
    def __init__(self, move):
        super().__init__()
        self.move = move

    def _plan(self, plan, draws):
        self.move(plan, draws)


def uneven(*shape):
    """Weights of no symmetry, some of whose outermost are 0, so that the samples differ in reach."""
    weights = np.random.default_rng(0).uniform(-0.5, 1, shape) / np.prod(shape[1:]) * 4
    weights[1, ..., [0, -1]] = 0
    return weights


# Each step, and sizes that take it over the edges of its blocks, or are less than its reach.
STEPS = {
    "separable": (
        Step(lambda plan, _: neighbours.convolve_separably(plan, uneven(3, 5), uneven(3, 3))),
        [(9, 4), (1, 131), (1, 2)],
    ),
    "oblong": (
        Step(lambda plan, _: neighbours.convolve(plan, uneven(3, 5, 3), True)),
        [(9, 7), (2, 5), (1, 1)],
    ),
    "sharpness": (T.RandomAdjustSharpness(2.5, p=1), [(9, 5), (3, 3), (2, 1)]),
    "noise": (T.GaussianNoise(0.05, 0.2), [(33, 20), (4, 9), (1, 1)]),
    "grey noise": (
        Step(lambda plan, draws: neighbours.add_noise(plan, draws, 0, 0.5, clamps=False, per_channel=False)),
        [(7, 9), (4, 9), (1, 1)],
    ),
    "median": (Step(lambda plan, _: neighbours.take_median(plan, [3, 5, 3])), [(6, 11), (2, 2), (1, 1)]),
    "clahe": (T.RandomCLAHE((1, 60), (2, 3)), [(35, 50), (4, 6), (1, 1)]),
    "contrast": (T.ColorJitter(contrast=(0.2, 0.4)), [(42, 50), (3, 5), (1, 1)]),
    "autocontrast": (T.RandomAutocontrast(p=1), [(42, 50), (3, 5), (1, 1)]),
    "equalise": (T.RandomEqualize(p=1), [(42, 50), (3, 5), (1, 1)]),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize(("channels", "as_bytes"), [(3, False), (1, True)])
def test_a_kernel_gives_kornias_result(name, channels, as_bytes, triton, monkeypatch):
    step, sizes = STEPS[name]
    images = [to_bytes(0.2 + 0.6 * noise(channels, *size, seed=seed) ** 2) for seed, size in enumerate(sizes)]
    chain = T.Compose([Step(lambda plan, _: plan.settle(as_bytes=True)), step] if as_bytes else [step])
    expected = Renderer("kornia")(chain, images)
    for work in forms.FORMS:
        assert forms.form_of(work, torch.device(triton.device, 0 if triton.device == "cuda" else None))
    # The passes are held to the reference elsewhere. Neither of Kornia's forms may stand in for a kernel.
    monkeypatch.setattr("gpuaug.render.eager.effects.apply", None)
    monkeypatch.setattr("gpuaug.render.execute.measure", None)
    drawn = triton(chain, images)
    # Where a value is rounded to a level, the last bit can decide.
    flat = [torch.cat([image.flatten() for image in form]) for form in (drawn, expected)]
    assert share_differing(*flat, 0.02) <= (0.02 if name == "clahe" and not triton.is_interpreted else 0)
    assert levels_apart(expected, [image / 255 for image in images]) > 10


def test_measures_of_all_kinds_share_a_launch(triton, monkeypatch):
    step = T.TrivialAugmentWide()
    images = list(to_bytes(0.2 + 0.6 * noise(24, 3, 4, 5)))
    forms.form_of(Measure, torch.device(triton.device, 0 if triton.device == "cuda" else None))
    kinds, measure = [], measures.measure
    monkeypatch.setattr(measures, "measure", lambda *given: kinds.append(set(given[0])) or measure(*given))
    assert levels_apart(triton(step, images), Renderer("kornia")(step, images)) < 0.1
    assert list(map(len, kinds)) == [3]


def test_noise_is_kornias_in_its_far_tails(triton):
    side = 40 if triton.is_interpreted else 1000
    step, images = T.GaussianNoise(0, 1, clip=False), torch.zeros(2, 3, side, side)
    drawn, expected = triton(step, images), Renderer("kornia")(step, images)
    assert expected.abs().max() > 3.6 and (drawn - expected).abs().max() < 2e-3


def test_a_nan_spreads_no_further_than_the_kernel_and_no_loop_hangs_on_it(triton):
    images = noise(1, 1, 8, 5) - 0.5
    images[..., 1, 1] = torch.nan
    for step in (T.GaussianBlur(3, 1.0), T.RandomMedianBlur(3)):
        drawn, expected = triton(step, images), Renderer("kornia")(step, images.nan_to_num(0))
        assert levels_apart(drawn[..., 4:, :], expected[..., 4:, :]) < 0.02


@pytest.fixture
def unchecked():
    forms._fault.cache_clear()
    yield
    forms._fault.cache_clear()


@in_the_interpreter
@pytest.mark.parametrize(
    ("work", "step", "fault"),
    [
        (Measure, T.RandomEqualize(p=1), "writes nothing"),
        (effects.Convolution, T.GaussianBlur(3), "writes nothing"),
        (effects.Median, T.RandomMedianBlur(3), "does not compile"),
        (effects.Clahe, T.RandomCLAHE(grid_size=1), "writes nothing"),
        (effects.Noise, T.GaussianNoise(), "has another seed"),
    ],
)
def test_a_faulty_kernel_warns_and_leaves_its_work_to_kornia(work, step, fault, unchecked, monkeypatch):
    form, launch = forms.FORMS[work], forms.FORMS[work].launch

    def faulty(kernel, programs, out, whole, *rest, **constants):
        if fault == "does not compile":
            raise RuntimeError("ptxas exited")
        if fault == "has another seed":
            whole.view(-1, 16)[:, form.SEED.value] += 1
            launch(kernel, programs, out, whole, *rest, **constants)

    monkeypatch.setattr(form, "launch", faulty)
    images, cause = (
        noise(1, 3, 4, 5),
        "ptxas exited" if fault == "does not compile" else "differs from Kornia",
    )
    with pytest.warns(gpuaug.GpuaugWarning, match=f"{work.__name__} failed .*{cause}"):
        assert levels_apart(Renderer("triton")(step, images), Renderer("kornia")(step, images)) < 0.02

    monkeypatch.setitem(backends._FUSED, "cpu", "triton")
    monkeypatch.setattr(forms, "FORMS", {work: form})
    with pytest.raises(gpuaug.UnavailableError, match=cause):  # as `gpuaug doctor` reports it
        backends.self_check(backends.renderer("triton"), torch.device("cpu"))
