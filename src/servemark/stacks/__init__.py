"""The catalogue of stacks. A stack says what it accepts and gives a launch recipe."""

from servemark.stacks import fastapi, grpcio, own, tonic
from servemark.stacks.recipe import Stack

STACKS: dict[str, Stack] = {
    stack.name: stack
    for stack in (grpcio.STACK, tonic.STACK, fastapi.STACK, own.COMMAND, own.ENDPOINT)
}
