"""A real IPython kernel, and what it sends for a cell."""

import re
import subprocess
from dataclasses import dataclass, field

from jupyter_client.manager import start_new_kernel


@dataclass
class Reply:
    status: str = ""
    payload: list = field(default_factory=list)
    messages: list = field(default_factory=list)

    def of_kind(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def stream(self, name="stdout"):
        return "".join(content["text"] for content in self.of_kind("stream") if content["name"] == name)

    @property
    def value(self):
        return next((content["data"]["text/plain"] for content in self.of_kind("execute_result")), None)

    @property
    def tracebacks(self):
        return [
            re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error["traceback"])) for error in self.of_kind("error")
        ]

    @property
    def displays(self):
        """The data of each display as the cell leaves it, emptied ones left out."""
        final = {}
        for place, content in enumerate(self.of_kind("display_data", "update_display_data")):
            final[content.get("transient", {}).get("display_id", place)] = content["data"]
        return [data for data in final.values() if data]


class Kernel:
    def __init__(self, **options):
        self.manager, self.client = start_new_kernel(
            kernel_name="python3", stderr=subprocess.DEVNULL, **options
        )

    def send(self, code, **options):
        return self.client.execute(code, stop_on_error=False, **options)

    def collect(self, request, until=None):
        """Gather a request's messages until the kernel is idle, or `until` is printed."""
        reply = Reply()
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            if message["parent_header"].get("msg_id") != request and message["msg_type"] == "status":
                continue
            reply.messages.append(message)
            if until and until in reply.stream():
                return reply
            if message["content"].get("execution_state") == "idle":
                break
        while (answer := self.client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != request:
            pass
        reply.status, reply.payload = answer["content"]["status"], answer["content"].get("payload", [])
        return reply

    def run(self, code, **options):
        return self.collect(self.send(code, **options))

    def value(self, code):
        reply = self.run(code)
        assert reply.status == "ok", reply.tracebacks
        return reply.value

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
