"""Runs one shell line in a Paddock sandbox, using only grpcio and the .proto file.

Usage: client.py SOCKET WORKSPACE LINE
"""

import os
import queue
import sys
from json import dumps

import grpc
from paddock.v1 import paddock_pb2 as pb
from paddock.v1.paddock_pb2_grpc import PaddockStub


def prompt_for_approval(request: pb.ApprovalRequest) -> pb.ApprovalAnswer:
    # !r escapes control characters in the command.
    print(f"Allow {request.command!r}? {request.reason!r} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    answerer = pb.ANSWERER_PERSON if answer else pb.ANSWERER_NOBODY
    return pb.ApprovalAnswer(approval_id=request.approval_id, approved=answer.strip() == "y", answerer=answerer)


def call_tool(daemon: PaddockStub, session: str, tool: str, **arguments: object) -> pb.CallResult:
    requests: queue.SimpleQueue[pb.CallRequest | None] = queue.SimpleQueue()
    requests.put(pb.CallRequest(start=pb.Start(session_id=session, tool=tool, arguments_json=dumps(arguments))))
    try:
        for event in daemon.Call(iter(requests.get, None)):
            if event.HasField("approval"):
                requests.put(pb.CallRequest(answer=prompt_for_approval(event.approval)))
            elif event.HasField("result"):
                return event.result
    finally:
        requests.put(None)
    raise ConnectionError("the call ended without a result")


def main(socket: str, workspace: str, line: str) -> int:
    with grpc.insecure_channel(f"unix:{socket}") as channel:
        daemon = PaddockStub(channel)
        # The session lasts as long as this stream.
        events = daemon.OpenSession(pb.OpenSessionRequest(workspace=os.path.abspath(workspace)))
        result = call_tool(daemon, next(events).opened.session_id, "run_shell", command=line)
        events.cancel()
    print(dumps({"text": result.text, "error": pb.ErrorCode.Name(result.error) if result.error else None}))
    return 1 if result.error else 0


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    try:
        sys.exit(main(*sys.argv[1:]))
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()!r}")
