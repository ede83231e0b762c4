import pytest
import torch

import demur
from demur import nn
from demur.method.sampling.energy import input_gradient
from demur.method.sampling.sampler import can_compile
from demur.randomness import normal, seeded

both = pytest.mark.parametrize(
    "likelihood", [nn.Categorical(3), nn.Gaussian()], ids=lambda x: x.name
)
AXES = ((0.5, 9.0, -7.0, 0.0, 1.0), (0.0, 1.0, 2.0, 3.0, 0.0))
LINE = nn.TableSpace(torch.tensor([-1.0]), torch.tensor([1.0]))


def energy_of(network, likelihood, x, **options):
    ensemble = nn.Ensemble(network.adapted(x), x.shape[1:], likelihood.n_outputs, 4, **options)
    return nn.Energy(ensemble.to(x.dtype), likelihood, temperature=0.05)


def autograd_of(energy):
    return lambda x: input_gradient(energy.ensemble, energy.of_outputs, x)


@both
@pytest.mark.parametrize("activation", ["relu", "leaky-relu", "silu"])
@pytest.mark.parametrize(
    ("bins", "axes", "shared_head"),
    [(0, None, False), (4, None, False), (0, None, True), (0, AXES, False), (4, AXES, False)],
)
def test_the_gradient_by_hand_equals_autograd(likelihood, activation, bins, axes, shared_head):
    x = normal(seeded(0), 30, 2, 3).double()
    network = demur.MLP((9, 7), activation, bins, axes=axes)
    energy = energy_of(network, likelihood, x, shared_head=shared_head)
    elsewhere = x * 1.01
    expected = autograd_of(energy)(elsewhere)
    torch.testing.assert_close(energy.gradient(elsewhere), expected, rtol=1e-10, atol=1e-12)


@both
@pytest.mark.parametrize(
    ("hidden", "activation", "n_rows", "clip"),
    [((50, 50, 50), "relu", 50, 0.02), ((17, 3), "leaky-relu", 7, None), ((8,), "relu", 1, None)],
)
def test_the_compiled_chain_equals_autograd(likelihood, hidden, activation, n_rows, clip):
    x = normal(seeded(0), n_rows, 6)
    space = nn.TableSpace(-torch.ones(4), torch.ones(4), torch.tensor([0, 1, 2, 3, 4, 4]))
    energy = energy_of(demur.MLP(hidden, activation), likelihood, x)
    langevin = nn.Langevin(6, 0.1, 0.001, clip)
    assert can_compile(energy, langevin, x)
    before = x.clone()
    ends = nn.run_chains(energy, langevin, x, space, seeded(1))
    expected = langevin.run(autograd_of(energy), x, space, seeded(1))
    torch.testing.assert_close(ends - x, expected - x, rtol=1e-3, atol=2e-6)
    assert torch.equal(x, before)
    assert torch.equal(ends[:, 4:], x[:, 4:])


def test_gradients_that_reuse_memory_leave_earlier_ones_alone():
    x = normal(seeded(0), 12, 3).double()
    energy = energy_of(demur.MLP((9, 7)), nn.Gaussian(), x)
    batches = [x, 2 * x, x[:5], 3 * x]
    with torch.inference_mode():
        energy.gradient(x)
    gradients = [energy.gradient(batch) for batch in batches]
    torch.testing.assert_close(gradients, [autograd_of(energy)(batch) for batch in batches])


def test_large_networks_are_left_to_pytorch():
    x = torch.zeros(1000, 2)
    energy = energy_of(demur.MLP((256, 256)), nn.Gaussian(), x)
    assert not can_compile(energy, nn.Langevin(10, 1, 0.01), x)


def test_langevin_recovers_a_gaussians_mean_and_variance():
    step = 0.02
    langevin = nn.Langevin(600, step, (2 * step) ** 0.5)
    ends = langevin.run(lambda x: (x - 3) / 1.5, torch.zeros(8000, 1), LINE, seeded(0))
    assert float(ends.mean()) == pytest.approx(3, abs=0.05)
    assert float(ends.var()) == pytest.approx(1.5, rel=0.05)


def test_clipping_comes_before_the_step_size_and_normalising_fixes_the_length():
    def steep(x):
        return torch.tensor([[1e3], [-1e-3]])

    clipped = nn.Langevin(1, 5, 0, clip=0.01).run(steep, torch.zeros(2, 1), LINE, seeded(0))
    fixed = nn.Langevin(1, 0.03, 0, normalise=True).run(steep, torch.zeros(2, 1), LINE, seeded(0))
    assert clipped[:, 0].tolist() == pytest.approx([-0.05, 0.005])
    assert fixed[:, 0].tolist() == pytest.approx([-0.03, 0.03])


def test_chains_use_the_likelihood_s_own_variance_floor():
    x = normal(seeded(0), 10, 1)
    energy, langevin = energy_of(demur.MLP((8,)), nn.Gaussian(0.5), x), nn.Langevin(6, 0.1, 0)
    ends = nn.run_chains(energy, langevin, x, LINE, seeded(1))
    torch.testing.assert_close(ends, langevin.run(autograd_of(energy), x, LINE, seeded(1)))


@both
def test_a_chain_in_bfloat16_stays_close_to_autograd(likelihood):
    x, space = normal(seeded(0), 40, 1, 4, 4), nn.ImageSpace((1, 4, 4))
    energy, langevin = energy_of(demur.MLP((32, 32)), likelihood, x), nn.Langevin(5, 0.01, 0)
    ends = nn.run_chains(energy, langevin, x, space, seeded(1), "bfloat16")
    expected = langevin.run(autograd_of(energy), x, space, seeded(1))
    # The moves are far below bfloat16's resolution of x, so a rounded position would lose them.
    assert 1e-3 < (ends - expected).norm() / (expected - x).norm() < 0.1
    assert {weights.dtype for weights in energy.ensemble.parameters()} == {torch.float32}


@pytest.mark.parametrize("is_native", [False, True])
def test_only_images_take_bfloat16_and_only_where_it_is_native(monkeypatch, is_native):
    found = {"avx2": True, "avx512_bf16": is_native}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: found, raising=False)
    cpu, images, method = torch.device("cpu"), nn.ImageSpace((1, 4, 4)), demur.EBDEOriginal()
    assert method.chain_precision(images, cpu) == ("bfloat16" if is_native else "float32")
    assert method.chain_precision(LINE, cpu) == "float32"
    assert demur.EBDEOriginal(precision="float32").chain_precision(images, cpu) == "float32"


def test_compiling_needs_no_writable_cache(monkeypatch):
    caching = pytest.importorskip("numba.core.caching")
    from demur.method.sampling import compiled

    def no_folder(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", no_folder)
    assert compiled._compile(lambda x: x + 1)(1) == 2
