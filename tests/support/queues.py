"""Loads on ideal servers, in simulated time.

A server is a function from the times at which requests come, in order, to when each is answered.
"""

import heapq
import math
from itertools import count

from servemark.records import throughput
from servemark.records.throughput import Course, Reply


def unlimited(draw):
    return lambda at: at + draw()


def slots(number, draw):
    free_at = [-math.inf] * number

    def serve(at):
        heapq.heapreplace(free_at, done := max(at, free_at[0]) + draw())
        return done

    return serve


def batches(size, draw):
    """Starts on whatever is waiting as soon as it is free, up to that size."""
    starts = ends = -math.inf
    room = 0

    def serve(at):
        nonlocal starts, ends, room
        if at > starts or not room:
            starts = max(at + 1e-6, ends)
            ends, room = starts + draw(), size
        room -= 1
        return ends

    return serve


def _course(replies, window_s, sending_s, thinned_s, warmup_s):
    quickest_s = min(reply.latency for reply in replies)
    inside = [reply for reply in replies if reply.finish >= 0]
    return Course(inside, window_s, sending_s, thinned_s, quickest_s, warmup_s)


def closed(server, concurrency, seconds=math.inf, requests=math.inf, warmup_s=0.0):
    ready, replies = [-warmup_s] * concurrency, []
    while ready[0] < seconds and requests:
        replies.append(reply := Reply(ready[0], server(ready[0])))
        heapq.heapreplace(ready, reply.finish + 1e-7)
        requests -= reply.start >= 0
    sending_s = seconds if requests else replies[-1].start
    return throughput.of_closed_loop(_course(replies, seconds, sending_s, ready[0], warmup_s))


def paced(server, rate, seconds, warmup_s=0.0, timeout_s=20):
    replies, asked = [], 0
    for at in count(-warmup_s, 1 / rate):
        if at >= seconds - 1e-9:
            break
        asked += at >= 0
        if (done := server(at)) - at < timeout_s:
            replies.append(Reply(at, done))
    answered = sum(reply.start >= 0 for reply in replies)
    course = _course(replies, seconds, seconds, seconds, warmup_s)
    return throughput.of_open_loop(course, rate, answered / (asked or 1))
