"""Puts a tool file under policy as `tool:NAME`, though its body runs in the worker."""

from chidori.plugin import HostFunction, edit_tool_call, tool_gate

# The result is the arguments to run the tool with, which a person may have edited.
FUNCTION = HostFunction(
    "permit_tool",
    lambda call: call.args["kwargs"],
    gate=tool_gate,
    repeatable=True,
    outward=False,
    edit=edit_tool_call,
)
