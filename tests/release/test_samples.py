"""Released .df files keep their shapes and their numbers, and JSON documents their keys. More keys may come."""

import json

import keys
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
