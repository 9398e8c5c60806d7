"""The bodies of `POST /predict`: plain records. rust/tonic/src/records.rs is the same for tonic."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from servemark.codec import BadInputError, Tensors, oip_wire, spells_numbers
from servemark.guest.checks import numpy_type
from servemark.guest.config import Config
from servemark.guest.oip import MALFORMED, malformed

MOST_RECORDS = 100_000


class Reader:
    def __init__(self, config: Config) -> None:
        keys = {key for spec in config.inputs for key in spec.get("columns", ())}
        self._inputs = [_Input(spec, keys) for spec in config.inputs]
        self._singly = any(not it.per_row or it.shape[0] == 1 for it in self._inputs)

    def read(self, body: bytes | bytearray) -> tuple[list[Tensors], int]:
        """The inputs of each call to the model, and how many records a call holds.

        That is all of them, unless the model takes one at a time.
        """
        try:
            parsed = oip_wire.parse_json(memoryview(body))
        except MALFORMED as error:
            raise malformed(error) from None
        records = [*enumerate(parsed if isinstance(parsed, list) else [parsed])]
        if not records:
            raise BadInputError("the request has no records")
        if len(records) > MOST_RECORDS:
            raise BadInputError(f"the request has over {MOST_RECORDS} records; send fewer")
        groups = [[it] for it in records] if self._singly else [records]
        return [{it.name: it.tensor(own) for it in self._inputs} for own in groups], len(groups[0])


class _Input:
    def __init__(self, spec: Mapping[str, Any], columns_of_all: set[str]) -> None:
        self.name, self.shape, self.per_row = spec["name"], spec["shape"], spec.get("per_row", True)
        self._kind, self._columns = spec["dtype"], spec.get("columns", ())
        self._wanted = list(self.shape[1:] if self.per_row else self.shape)
        self._is_key = self.name not in columns_of_all
        self._convert = _converter(self._kind, spells_numbers(spec))

    def tensor(self, records: Sequence[tuple[int, Any]]) -> NDArray[Any]:
        values: list[Any] = []
        first = None
        for index, record in records:
            try:
                shape = self._add(record, values)
                if shape != (first := shape if first is None else first):
                    raise BadInputError(
                        f"{self.name}: it has shape {shape}, but the first record's has {first}"
                    )
            except BadInputError as error:
                raise BadInputError(f"record {index}: {error}") from None
        with np.errstate(over="ignore"):
            array = np.array(values, numpy_type(self._kind))
        return array.reshape([len(records), *shape] if self.per_row else shape)

    def _add(self, record: Any, values: list[Any]) -> list[int]:
        """Gives the shape of the record's value."""
        if not isinstance(record, dict):
            raise BadInputError("expected an object")
        whole = not self._columns or (self._is_key and self.name in record)
        if whole and (twice := [key for key in self._columns if key in record]):
            raise BadInputError(f"{twice[0]} is given twice")
        shape = self._wanted
        for key in [self.name] if whole else self._columns:
            if key not in record:
                raise BadInputError(f"{key} is absent; give null if it is missing")
            try:
                shape, items = self._unnested(record[key]) if whole else (shape, [record[key]])
                values += map(self._convert, items)
            except (ValueError, OverflowError) as error:
                raise BadInputError(f"{key}: {error}") from None
        return shape

    def _unnested(self, value: Any) -> tuple[list[int], list[Any]]:
        shape, items, wanted = [], [value], self._wanted
        while any(isinstance(it, list) for it in items):
            if not all(isinstance(it, list) and len(it) == len(items[0]) for it in items):
                raise ValueError("its lists differ in length or depth")
            shape.append(len(items[0]))
            items = [item for it in items for item in it]
        # A single value needs no brackets.
        if not shape and all(abs(size) == 1 for size in wanted):
            shape = [1] * len(wanted)
        pairs = zip(wanted, shape, strict=False)
        if len(shape) != len(wanted) or any(own not in (-1, size) for own, size in pairs):
            raise ValueError(f"it has shape {shape}, but the model takes {wanted}")
        return shape, items


def _converter(kind: str, spells: bool) -> Callable[[Any], Any]:
    """From one JSON value to one of the model's."""
    low, high = (np.iinfo(kind).min, np.iinfo(kind).max) if "int" in kind else (0, 1)
    wanted = {"str": "text", "bytes": "base64"}.get(kind) or oip_wire.DATATYPES[kind]

    def convert(value: Any) -> Any:
        is_number = isinstance(value, int | float)
        if kind == "str":
            if value is None or isinstance(value, str):
                return value
            if spells and type(value) in (int, float):
                return repr(value)
        elif kind == "bytes":
            if isinstance(value, str):
                return base64.b64decode(value, validate=True)
        elif "float" in kind:
            if is_number or value is None:
                return float(value) if is_number else np.nan
        elif is_number and low <= value <= high and value == int(value):
            return int(value)
        other = "text" if isinstance(value, str) else "a list or an object"
        given = json.dumps(value) if is_number or value is None else other
        raise ValueError(f"it holds {given:.40}, but the model takes {wanted}")

    return convert


def write(answers: Sequence[Tensors], records: int) -> bytes:
    """`answers` has the outputs of each call, and each call held so many `records`."""
    lists = {}
    for name in answers[0]:
        arrays = [outputs[name] for outputs in answers]
        if records > 1 and len(arrays[0]) != records:
            raise BadInputError(f"{name} has no row for each record; send one at a time")
        parts = (_listed(it if len(it) == records else it[None])[1:-1] for it in arrays)
        lists[name] = orjson.Fragment(b"[%b]" % b",".join(parts))
    return orjson.dumps(lists)


def _listed(array: NDArray[Any]) -> bytes:
    """A gap is null. JSON has no infinity, and readers know Python's word for it."""
    if array.dtype == object:
        texts = np.array(oip_wire.to_values(array), object)
        return orjson.dumps(texts.reshape(array.shape).tolist())
    if array.dtype.kind == "f" and np.isinf(array).any():
        return json.dumps(array.tolist()).replace("NaN", "null").encode()
    return orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
