"""`ab`: may the server at B replace the one at A?"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from servemark.analysis import pairing
from servemark.analysis.gate import Comparison
from servemark.analysis.judging import Limits
from servemark.core.errors import InputError
from servemark.core.limits import within
from servemark.experiment import ab_answers, asked
from servemark.experiment.options import EndpointOptions
from servemark.measure import alternation, expect, generator, prompts
from servemark.measure.server import nameless, running_at
from servemark.records.load import Load

MOST_ROUNDS = 1000
CONCURRENCY = 8
"""Each round connects anew, and a server with a short backlog takes seconds to accept 64."""


def carry_out(
    options: EndpointOptions,
    limits: Limits,
    rounds: int | None = None,
    tell: Callable[[Sequence[Load], int], None] = lambda *_: None,
) -> Comparison:
    """The options' two URLs are A and B. Raises ServemarkError if either cannot be reached."""
    if rounds is not None:
        within("the number of rounds", rounds, 1, MOST_ROUNDS)
    expect.Rule.of(options.ignore, options.tolerance)
    endpoints, workload, load = asked.prepare(_for_the_load(options))
    if len({endpoint.transport for endpoint in endpoints}) > 1:
        raise InputError("one URL is HTTP and the other gRPC, so no request fits both.")
    workload = workload.fitted_to(endpoints[0], load.timeout_s)
    with generator(options.scheduler) as generate:
        servers = [running_at([it], nameless([it], workload), None, generate) for it in endpoints]
        answers = ab_answers.change(servers, workload, load, options)
        a, b = alternation.alternate(servers, workload, load, rounds, tell)
    return pairing.compare(a, b, load, limits, answers)


def _for_the_load(options: EndpointOptions) -> EndpointOptions:
    """With its own defaults, and less what is meant for the comparison alone."""
    if (
        options.concurrency is None
        and options.rate is None
        and not (options.stage or options.trace)
    ):
        options = replace(options, concurrency=CONCURRENCY)
    if not options.slo:
        options = replace(options, error_budget=None)
    if options.protocol:
        options = replace(options, ignore=(), tolerance=None)
    protocol = prompts.PROTOCOLS.get(options.protocol or "")
    if protocol and not protocol.judge:
        # Any count asks for a temperature of 0.
        options = replace(options, check_answers=options.check_answers or 0)
    return options
