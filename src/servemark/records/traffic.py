"""What sizing a fleet needs to know of a trace."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Traffic:
    """All after any change of speed."""

    name: str = field(compare=False)
    speed: float
    seconds: float
    peak_rps: float
    peak_s: float
    """The peak is the rate over this long. No shorter stretch is busier by more than chance."""
    step_s: float
    counts: tuple[int, ...] = field(repr=False)
    """The arrivals in each step. The last step may be shorter."""

    @property
    def mean_rps(self) -> float:
        return sum(self.counts) / self.seconds
