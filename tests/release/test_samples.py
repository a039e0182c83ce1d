"""Released .df and .dfx files keep their shapes and their numbers, and JSON documents their keys. More may come."""

import json

import keys
import numpy as np
import pytest
import samples


def assert_kept(released, now):
    if isinstance(released, dict):
        for key, part in released.items():
            assert_kept(part, now[key])
    elif isinstance(released, list):
        for part, other in zip(released, now, strict=True):
            assert_kept(part, other)
    else:
        assert now == (pytest.approx(released, abs=1e-5) if isinstance(released, float) else released)


@pytest.mark.parametrize("sample", samples.SAMPLES, ids=lambda path: path.name)
def test_a_sample_reads_as_it_did(build, sample):
    assert_kept(json.loads(sample.with_suffix(".json").read_text()), samples.reading(build / "dimfuse", sample))


def test_no_released_key_has_gone_or_changed_its_type(build):
    assert sorted(set(keys.BASELINE.read_text().splitlines()) - set(keys.promises(build / "dimfuse"))) == []


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("sample", sorted(samples.FOLDER.glob("*.dfx")), ids=lambda path: path.name)
def test_a_saved_model_runs(command, sample, device):
    """Each has y = x * [1, 2, 3, 4] + 10 for B <= 8, and cubins for sm_90, which this GPU does without."""
    x, past = np.arange(8, dtype=np.float32).reshape(2, 4), np.ones((2, 3), np.float32)
    y = x * [1, 2, 3, 4] + 10
    expected = {"y": y.tolist(), "present": np.hstack([past, y]).tolist()}
    np.savez("in.npz", x=x, past=past)
    command("run", sample, "--inputs=in.npz", "--outputs=out.npz", "--device", device, EMULATED_GPUS="sm75")
    outputs = {name: array.tolist() for name, array in np.load("out.npz").items()}
    assert "y" in outputs and outputs == {name: expected[name] for name in outputs}
    constraints = command("shapes", sample)
    assert "B <= 8" in constraints and ("present" not in outputs or "P <= 12" in constraints)
