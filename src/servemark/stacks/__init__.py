"""The catalogue of stacks. A stack says what it accepts and gives a launch recipe."""

from servemark.stacks import grpcio, own, tonic
from servemark.stacks.recipe import Stack

STACKS: dict[str, Stack] = {
    stack.name: stack for stack in (grpcio.STACK, tonic.STACK, own.COMMAND, own.ENDPOINT)
}
