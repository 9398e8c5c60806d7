"""The keys of the `[training]` table. docs/kmeans.md describes each."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, field_validator

from servemark.core import limits
from servemark.core.fields import Many, Repeat, Table, Threads, one_of
from servemark.kmeans.bench import tasks
from servemark.kmeans.bench.contenders import CONTENDERS
from servemark.records.training import AXES

Count = Annotated[int, Field(ge=1)]
Iterations = Annotated[int, Field(ge=1, le=1_000_000)]


def _tolerance(value: Any) -> Any:
    if value != "auto" and not (type(value) in (int, float) and 0 < value < limits.LARGEST_VALUE):
        raise ValueError(f'should be a number above 0, or "auto", not {value!r:.60}.')
    return value


def impossible(samples: int, features: int, clusters: int) -> str | None:
    if clusters > samples:
        return f"there cannot be more clusters than samples, of which there are {samples:,}."
    if samples * features * 8 > limits.DATA_BYTES:
        return "the points are over the limit of 4 GiB."
    return None


def _possible(shape: list[int]) -> list[int]:
    if reason := impossible(*shape):
        raise ValueError(reason)
    return shape


Shape = Annotated[list[Count], Field(min_length=3, max_length=3), AfterValidator(_possible)]


class TrainingSpec(Table):
    implementation: Many[Annotated[str, one_of("implementation", CONTENDERS)]] | None = None
    data: Many[str] | None = None
    columns: list[str] = []
    samples: Annotated[int, Field(ge=2)] = 1_000_000
    features: Count = Field(2, validate_default=True)
    clusters: Count = Field(3, validate_default=True)
    shapes: Annotated[list[Shape], Field(max_length=limits.TRIALS)] = []
    dtype: Many[Literal["float32", "float64"]] = ["float64"]
    stop: Many[Literal["iterations", "convergence"]] = ["convergence"]
    iterations: Iterations = 10
    max_iterations: Iterations = 100
    tolerance: Annotated[float | Literal["auto"], PlainValidator(_tolerance)] = 1e-4
    threads: Threads | None = None
    growth: list[Annotated[str, one_of("axis", AXES)]] = []
    cold_cache: bool = False
    repeat: Repeat = 5

    @field_validator("columns")
    @classmethod
    def _of_a_file(cls, columns: list[str], info: ValidationInfo) -> list[str]:
        if columns and all(_synthetic(info)):
            raise ValueError("columns are picked from a file, so give one as the data.")
        return columns

    @field_validator("features", "clusters")
    @classmethod
    def _with_the_samples(cls, count: int, info: ValidationInfo) -> int:
        if "samples" in info.data and any(_synthetic(info)):
            others = [count, 1] if info.field_name == "features" else [1, count]
            _possible([info.data["samples"], *others])
        return count


def _synthetic(info: ValidationInfo) -> list[bool]:
    return [name in tasks.SYNTHETIC for name in info.data.get("data") or tasks.SYNTHETIC]
