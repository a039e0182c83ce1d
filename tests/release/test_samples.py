"""Released .df and .dfx files keep their shapes and their numbers, and JSON documents their keys. More may come."""

import json
from pathlib import Path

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
@pytest.mark.parametrize("name", ["model.dfx", "text.dfx"])
def test_a_saved_model_of_format_1_runs(command, name, device):
    """Each has y = x * [1, 2, 3, 4] + 10 for B <= 8, and cubins for sm_90, which this GPU does without."""
    sample, x = Path(__file__).with_name("samples") / name, np.arange(8, dtype=np.float32).reshape(2, 4)
    np.savez("in.npz", x=x)
    command("run", sample, "--inputs=in.npz", "--outputs=out.npz", "--device", device, EMULATED_GPUS="sm75")
    assert np.load("out.npz")["y"].tolist() == (x * [1, 2, 3, 4] + 10).tolist()
    assert "B <= 8" in command("shapes", sample)
