#!/usr/bin/env python3
"""Records the questions that PyTorch's ShapeEnv is asked while it traces real models, and puts them to dimfuse too.

A question is a condition that reaches `ShapeEnv._maybe_evaluate_static`, with what the environment knew at that moment.
Each distinct one counts once, at its first asking. PyTorch is timed in that call, and dimfuse from text to answer.
Every answer is held against PyTorch's, and against Python's own evaluation at the traced sizes, at values near them and
at the witnesses. Needs torch, transformers and the dimfuse package.
"""

import argparse
import contextlib
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import dimfuse
import sympy
import torch
import transformers as hf
from dimfuse import _dims, _sympy
from torch.fx.experimental.symbolic_shapes import ShapeEnv

LEAST_SHARE = 0.99
SAMPLES = 12
SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}


class Routed(torch.nn.Module):
    """One expert of a mixture, whose sizes depend on data."""

    def forward(self, x: Any) -> Any:
        chosen = (x[..., 0] > 0).flatten().nonzero()[:, 0]
        rows = x.flatten(0, 1)[chosen]
        padded = torch.nn.functional.pad(rows, (0, 0, 0, -rows.shape[0] % 8))
        return torch.cat([padded, rows]).sum(0)


def tokens() -> dict[str, Any]:
    return {"input_ids": torch.randint(100, (3, 11))}


def images() -> dict[str, Any]:
    return {"pixel_values": torch.randn(2, 3, 68, 52)}


MODELS: dict[str, Callable[[], tuple[Any, dict[str, Any]]]] = {
    "bert": lambda: (hf.BertModel(hf.BertConfig(vocab_size=100, **SMALL)), tokens()),
    "llama": lambda: (hf.LlamaModel(hf.LlamaConfig(vocab_size=100, num_key_value_heads=2, **SMALL)), tokens()),
    "resnet": lambda: (
        hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])),
        images(),
    ),
    "convnext": lambda: (
        hf.ConvNextModel(hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])),
        images(),
    ),
    "wav2vec2": lambda: (
        hf.Wav2Vec2Model(hf.Wav2Vec2Config(conv_dim=[8] * 7, **SMALL)),
        {"input_values": torch.randn(2, 4000)},
    ),
    "routed": lambda: (Routed(), {"x": torch.randn(3, 11, 16)}),
}


@dataclass
class Question:
    model: str
    claim: Any  # in SymPy
    facts: list[Any]
    ranges: dict[Any, Any]
    sizes: dict[Any, int]  # those that were traced
    pytorch: str  # "always", "never" or "unknown"
    seconds: float

    def allows(self, sizes: dict[Any, int]) -> bool:
        in_range = all(size in self.ranges[symbol] for symbol, size in sizes.items() if symbol in self.ranges)
        return in_range and all(holds(fact, sizes) is not False for fact in self.facts)


def text_of(claim: Any, environment: Any) -> str:
    """What dimfuse makes of a SymBool at this moment."""
    symbolic = SimpleNamespace(node=SimpleNamespace(expr=claim, shape_env=environment))
    asked = _sympy.portable(symbolic, _dims._is_readable)
    given = [*(f"signed {name}" for name in asked.facts.signed), *asked.facts.conditions]
    return f"{asked.text} given {', '.join(given)}" if given else asked.text


@contextlib.contextmanager
def recording(model: str, questions: dict[str, Question]) -> Iterator[None]:
    original = ShapeEnv._maybe_evaluate_static
    asked: set[tuple[Any, Any]] = set()

    def evaluate(environment: Any, claim: Any, **options: Any) -> Any:
        start = time.process_time()
        result = original(environment, claim, **options)
        seconds = time.process_time() - start
        is_condition = isinstance(claim, sympy.logic.boolalg.Boolean) and not claim.is_Symbol
        moment = claim, result  # it counts again when new facts change PyTorch's answer
        if not is_condition or any(options.values()) or moment in asked:  # an option changes what is asked
            return result
        asked.add(moment)
        if claim.free_symbols and all(symbol.is_integer for symbol in claim.free_symbols):
            answer = "always" if result is sympy.true else "never" if result is sympy.false else "unknown"
            facts, ranges = list(_sympy._recorded(environment)), dict(environment.var_to_range)
            sizes = {symbol: int(size) for symbol, size in environment.var_to_val.items() if symbol.is_integer}
            question = Question(model, claim, facts, ranges, sizes, answer, seconds)
            questions.setdefault(text_of(claim, environment), question)
        return result

    evaluate.cache_clear = original.cache_clear  # type: ignore[attr-defined]
    ShapeEnv._maybe_evaluate_static = evaluate
    try:
        yield
    finally:
        ShapeEnv._maybe_evaluate_static = original


def trace(name: str) -> None:
    torch.compiler.reset()
    model, inputs = MODELS[name]()
    with torch.no_grad(), torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        torch.compile(model.eval(), backend="aot_eager", dynamic=True)(**inputs)


def holds(condition: Any, sizes: dict[Any, int]) -> bool | None:
    """None where it is undefined, or needs another size."""
    try:
        value = sympy.sympify(condition).xreplace({symbol: sympy.Integer(size) for symbol, size in sizes.items()})
    except (ZeroDivisionError, AssertionError):
        return None
    return bool(value) if value in (sympy.true, sympy.false) else None


def is_wrong(question: Question, answer: dimfuse.Answer) -> bool:
    claim, symbols = question.claim, {symbol.name: symbol for symbol in question.claim.free_symbols}
    if answer.truth == "unknown":
        return False
    if question.pytorch not in ("unknown", answer.truth):
        return True
    if answer.truth == "sometimes":
        at = [
            {symbol: witness[name] for name, symbol in symbols.items() if name in witness}
            for witness in (answer.true_at, answer.false_at)
        ]
        return holds(claim, at[0]) is False or holds(claim, at[1]) is True
    draw = random.Random(0)
    for sample in range(SAMPLES):
        near = {symbol: question.sizes.get(symbol, 8) + draw.randint(-sample, sample) for symbol in symbols.values()}
        sizes = question.sizes | near
        if holds(claim, sizes) is (answer.truth == "never") and question.allows(sizes):
            return True
    return False


def ask(text: str) -> tuple[dimfuse.Answer, float]:
    start = time.process_time()
    try:
        answer = dimfuse.prove(text)
    except dimfuse.Error as error:
        answer = dimfuse.Answer("unknown", str(error), {}, {})
    return answer, time.process_time() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--write", type=Path, help="save the questions, with PyTorch's answer and the model's name")
    arguments = parser.parse_args()
    questions: dict[str, Question] = {}
    for name in arguments.models:
        with recording(name, questions):
            trace(name)
        print(f"{name}: {sum(each.model == name for each in questions.values())} questions", flush=True)
    if arguments.write:
        arguments.write.write_text(
            "".join(f"{each.pytorch}\t{each.model}\t{text}\n" for text, each in questions.items())
        )

    answers = {text: ask(text) for text in questions}
    wrong = [text for text, each in questions.items() if is_wrong(each, answers[text][0])]
    theirs = {text for text, each in questions.items() if each.pytorch != "unknown"}
    ours = {text for text, (answer, _) in answers.items() if answer.truth in ("always", "never")}
    witnessed = sum(answer.truth == "sometimes" for answer, _ in answers.values())
    for text in (*wrong, *(theirs - ours)):
        print(f"PyTorch says {questions[text].pytorch}, dimfuse {answers[text][0]}: {text}")
    print(f"{len(questions)} questions   always or never   sometimes   median us   slowest us   total ms")
    for name, decided, sometimes, times in (
        (f"torch {torch.__version__}", theirs, 0, [each.seconds for each in questions.values()]),
        ("dimfuse", ours, witnessed, [seconds for _, seconds in answers.values()]),
    ):
        figures = f"{statistics.median(times) * 1e6:>12.0f}{max(times) * 1e6:>13.0f}{sum(times) * 1e3:>11.0f}"
        print(f"{name:<20}{len(decided):>11}{sometimes:>12}{figures}")
    share = len(theirs & ours) / len(theirs)
    print(f"dimfuse decides {share:.1%} of what PyTorch does (target: {LEAST_SHARE:.0%}), and {len(wrong)} wrongly")
    return int(bool(wrong) or share < LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
