"""`dimfuse prove`, `simplify` and `bounds`."""

import json
import select
import subprocess
from pathlib import Path
from subprocess import PIPE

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
        (["S > 0", "--set", "S=1"], "--set and --cache-room need --graph"),
    ],
)
def test_a_mistake_is_named(command, arguments, cause):
    assert cause in command("prove", *arguments, status=2)


def test_simplify_and_bounds_print_a_line_or_json(command):
    assert command("simplify", "(S // 8) * 8", "--assume", "S % 8 == 0") == "S\n"
    assert command("bounds", "-S + 4") == "-inf 4\n"
    assert json.loads(command("simplify", "S + S", "--json")) == {"version": 1, "dim": "2*S"}
    assert json.loads(command("bounds", "S + 1", "--json")) == {"version": 1, "low": 1, "high": None}
    graph = written("input q: f32[B, S]; assume B <= 2, S <= 512; output q", "g.df")
    assert command("bounds", "--file", written("numel(q)\ndim(q, 0)"), "--graph", graph) == "0 1024\n0 2\n"
    assert "the dim, column 1: expected a dim" in command("simplify", "S > 2", status=2)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_co_process_gets_each_answer_at_once_and_outlives_a_bad_line(build, end):
    arguments = [build / "dimfuse", "prove", "--json", "--file", "-"]
    with subprocess.Popen(arguments, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as prover:

        def ask(claim):
            prover.stdin.write(claim + end.encode())
            assert select.select([prover.stdout], [], [], 30)[0]
            return json.loads(prover.stdout.readline())

        assert ask(b"S // 2 <= S") == {"version": 1, "truth": "always"}
        assert ask(b"S ==")["error"].startswith("column 5: expected a number")
        assert "not UTF-8" in ask(b"S \xe9 2")["error"] and "contradict" in ask(b"S > 0 given S < 0")["error"]
        assert ask(b"S < 1") == {"version": 1, "truth": "sometimes", "true_at": {"S": 0}, "false_at": {"S": 1}}
        assert b"3 of 5" in prover.communicate()[1] and prover.returncode == 2


def test_a_huge_file_is_refused_unread(command):
    with open("huge.txt", "wb") as file:
        file.truncate(3 << 30)
    assert "past the limit of 1 GiB" in command("prove", "--file", "huge.txt", status=2)


@pytest.mark.parametrize(
    ("claim", "cause"),
    [
        ("4611686018427387904 * 2 * S > 0", "a dim overflows 64 bits\n"),
        ("A**40 * B**40 > 0", "more than 64 factors\n"),
        ("(A + B + C + D + E + F + G + H)**8 > 0", "more than 2048 terms\n"),
    ],
)
def test_each_limit_has_its_own_message(command, claim, cause):
    assert command("prove", claim, status=2).endswith(cause)
