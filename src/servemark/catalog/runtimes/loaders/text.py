"""Sentences in, embeddings or classes out, around a transformer in any runtime."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from servemark.codec import Tensors
from servemark.guest.loaded import Loaded

Array = NDArray[Any]
Recipe = Mapping[str, Any]
"""The option `text`, which `models/text.py` reads from the model's folder."""

_MOST_PADDING = 1.25
_MOST_WORDS = 5000
_FEEDS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")


def around(
    forward: Callable[[Tensors], Mapping[str, Array]],
    feeds: Sequence[Mapping[str, Any]],
    tokenizer_json: str,
    recipe: Recipe,
    on_gpu: bool,
) -> Loaded:
    if odd := [feed["name"] for feed in feeds if feed["name"] not in _FEEDS]:
        raise ValueError(
            f"it takes {odd[0]}, which no tokenizer gives. Text models must embed or classify"
        )
    shape = list(feeds[0]["shape"])
    fixed = max(0, shape[1])
    tokenizer = _tokenizer(tokenizer_json, min(fixed or recipe["max_tokens"], recipe["max_tokens"]))
    finish = _finisher(recipe)

    def answer(encodings: Sequence[Any]) -> dict[str, Array]:
        size = (len(encodings), fixed or max(len(it.ids) for it in encodings))
        tokens = {name: np.zeros(size, np.int64) for name in _FEEDS}
        tokens["input_ids"] += recipe["pad_id"]
        tokens["position_ids"] += np.arange(size[1])
        for row, encoding in enumerate(encodings):
            length = len(encoding.ids)
            tokens["input_ids"][row, :length] = encoding.ids
            tokens["token_type_ids"][row, :length] = encoding.type_ids
            tokens["attention_mask"][row, :length] = 1
        outputs = forward({it["name"]: tokens[it["name"]].astype(it["dtype"]) for it in feeds})
        return finish(outputs, tokens["attention_mask"])

    # Without a mask, padding would change the answer.
    masked = any(feed["name"] == "attention_mask" for feed in feeds)
    padding = 1 if not masked else np.inf if on_gpu or fixed else _MOST_PADDING

    def call(tensors: Tensors) -> Any:
        texts = [recipe["prompt"] + text for text in tensors["text"]]
        encodings = [tokenizer.encode(it.lower() if recipe["lower"] else it) for it in texts]
        groups = list(_by_length([len(it.ids) for it in encodings], padding, shape[0] == 1))
        answers = [answer([encodings[row] for row in group]) for group in groups]
        order = np.argsort(np.concatenate(groups))
        return {name: np.concatenate([it[name] for it in answers])[order] for name in answers[0]}

    def describe() -> dict[str, Any]:
        by_id = sorted(tokenizer.get_vocab().items(), key=lambda item: item[1])
        words = (token.lstrip("\N{LOWER ONE EIGHTH BLOCK}\u0120") for token, _ in by_id)
        common = [word for word in words if word.isalpha() and len(word) > 1][:_MOST_WORDS]
        labels = recipe["labels"]
        return {"words": common or ["a"], "classes": [labels[it] for it in sorted(labels, key=int)]}

    return Loaded(call, describe)


def _tokenizer(text: str, max_tokens: int) -> Any:
    from tokenizers import Tokenizer

    # Many files ask for padding to a fixed length, which would make every sentence cost the same.
    cut = {"direction": "Right", "max_length": max_tokens, "strategy": "LongestFirst", "stride": 0}
    settings = {**json.loads(text), "padding": None, "truncation": cut}
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _by_length(lengths: Sequence[int], padding: float, singly: bool) -> Iterator[list[int]]:
    """Rows of like length go together, so that a short one is not charged for a long one."""
    group: list[int] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and (singly or lengths[row] > padding * max(1, lengths[group[0]])):
            yield group
            group = []
        group.append(row)
    yield group


def _finisher(recipe: Recipe) -> Callable[[Mapping[str, Array], Array], dict[str, Array]]:
    steps = [_STEPS[step["kind"]](step) for step in recipe["steps"]]

    def finish(outputs: Mapping[str, Array], mask: Array) -> dict[str, Array]:
        if "sentence_embedding" in outputs:
            return {"embedding": outputs["sentence_embedding"]}
        name = next((it for it in ("logits", "last_hidden_state") if it in outputs), None)
        values = np.asarray(outputs[name] if name else next(iter(outputs.values())), np.float32)
        if name == "logits" and values.ndim == 3:
            raise ValueError(
                "it scores each token, not the sentence. Text models must embed or classify"
            )
        if values.ndim == 2 and (name == "logits" or recipe["classifies"]):
            return _classified(values, recipe)
        if values.ndim == 3:
            weights = mask[..., np.newaxis].astype(np.float32)
            values = np.hstack([_POOLINGS[mode](values, weights) for mode in recipe["pooling"]])
        for step in steps:
            values = step(values)
        return {"embedding": values}

    return finish


def _classified(logits: Array, recipe: Recipe) -> dict[str, Array]:
    """As transformers' text-classification pipeline scores them."""
    if recipe["problem"] == "regression":
        scores = logits
    elif recipe["problem"] == "multi_label_classification" or logits.shape[1] == 1:
        scores = np.exp(-np.logaddexp(0, -logits))
    else:
        scores = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores /= scores.sum(axis=1, keepdims=True)
    labels = [recipe["labels"].get(str(best), f"LABEL_{best}") for best in logits.argmax(axis=1)]
    return {"label": np.array(labels, object), "scores": scores}


def _mean(tokens: Array, weights: Array) -> Any:
    return (tokens * weights).sum(axis=1) / weights.sum(axis=1).clip(1e-9)


_POOLINGS: dict[str, Callable[[Array, Array], Any]] = {
    "cls": lambda tokens, _: tokens[:, 0],
    "max": lambda tokens, mask: np.where(mask > 0, tokens, -1e9).max(axis=1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda tokens, mask: _mean(tokens, mask) * np.sqrt(mask.sum(axis=1)),
    "weightedmean": lambda tokens, mask: _mean(tokens, mask * mask.cumsum(axis=1)),
    "lasttoken": lambda tokens, mask: tokens[
        np.arange(len(tokens)), mask.sum(axis=(1, 2)).astype(int) - 1
    ],
}


def _dense(step: Recipe) -> Callable[[Array], Array]:
    from safetensors.numpy import load_file

    weights = load_file(step["weights"])
    matrix, bias = weights["linear.weight"].T, weights.get("linear.bias", 0)
    return lambda values: (np.tanh if step["tanh"] else np.asarray)(values @ matrix + bias)


def _normalise(_: Recipe) -> Callable[[Array], Array]:
    return lambda values: values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-12)


_STEPS = {"Dense": _dense, "Normalize": _normalise}
