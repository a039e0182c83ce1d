"""`dimfuse prove`."""

from pathlib import Path

import pytest

CLAIMS = "# Two claims.\n(S // 8) * 8 == S given S % 8 == 0\n\n  2 * M == 2 * N + 1  # by parity\n"


def written(text, name="claims.txt"):
    Path(name).write_bytes(text.encode())
    return name


def test_the_status_is_zero_only_for_always(command):
    assert command("prove", "S // 2 <= S") == "always\n"
    assert command("prove", "S // 2 > S", status=1) == "never\n"
    assert command("prove", "S // 2 < S", status=1) == "sometimes: true at S=1; false at S=0\n"
    assert command("prove", "S // 2 < S", "--assume", "S > T") == "always\n"


@pytest.mark.parametrize(
    "text",
    [
        CLAIMS,
        CLAIMS.replace("\n", "\r\n"),
        CLAIMS.replace("\n", "\r"),
        "\ufeff" + CLAIMS,
        CLAIMS.replace(" ", "\t")[:-1],
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(command, text):
    assert command("prove", "--file", written(text), status=1) == "always\nnever\n"


def test_utf_16_is_refused(command):
    Path("wide.df").write_text("input x: f32[B]", "utf-16")
    assert "not UTF-8" in command("prove", "--file", "wide.df", status=2)
    assert "not UTF-8" in command("prove", "B > 0", "--graph", "wide.df", status=2)


def test_an_error_in_a_file_gives_its_place_and_no_answers(command):
    message = command("prove", "--file", written(CLAIMS.replace("\n", "\r\n") + "S + * 2 > 0"), status=2)
    assert "claims.txt: line 5, column 5: expected a number" in message


def test_a_graph_gives_its_constraints_and_values(command):
    graph = written("assume S <= 512\ninput q: f32[B, S]\ninput k: f32[S, B]\ny = q * 2\noutput y\noutput k", "g.df")
    claims = 'dim(y, 1) == dim("k", 0)  # "a comment"\nnumel(q) == numel(k)\nnumel(y) <= 512 * B\n'
    assert command("prove", "--file", written(claims), "--graph", graph) == "always\n" * 3
    assert command("prove", "dim(q, 0) == 2", "--graph", graph, "--assume", "B == 2") == "always\n"
    assert 'no value named "v#1"' in command("prove", "--file", written('numel("v#1") > 0'), "--graph", graph, status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs a claim"),
        (["S > 0", "--file", "claims.txt"], "not both"),
        (["--file", "missing.txt"], "missing.txt"),
        (["--file", "/dev/null"], "holds no claim"),
        (["S > 0 given S < 2, S > 2"], "contradict"),
        (["S > 0", "--assume", "S < 0"], "S < 0 cannot hold"),
        (["S > 0", "--dims", "S=1"], "--dims needs --graph"),
    ],
)
def test_a_mistake_is_named(command, arguments, cause):
    assert cause in command("prove", *arguments, status=2)
