"""Drives `paddock mcp` with the official SDK. Arguments: the paddock binary and the SDK's connection mode."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters, types


async def answer_elicitation(context, params):
    if "touch approved" in params.message:
        return types.ElicitResult(action="accept", content={"approve": True})
    return types.ElicitResult(action="decline")


async def main(paddock, mode):
    server = StdioServerParameters(command=paddock, args=["mcp"], env=dict(os.environ))
    async with Client(server, mode=mode, elicitation_callback=answer_elicitation) as client:
        assert (client.protocol_version >= "2026-07-28") == (mode == "auto"), client.protocol_version
        assert {"run_shell", "read_file"} <= {tool.name for tool in (await client.list_tools()).tools}

        await client.call_tool("write_file", {"path": "a.txt", "content": "héllo\n"})
        reads = await asyncio.gather(*(client.call_tool("run_shell", {"command": "cat a.txt"}) for _ in range(4)))
        assert all("héllo" in read.content[0].text for read in reads), reads

        for command, is_error in [("touch approved", False), ("touch declined", True), ("rm a.txt", True)]:
            result = await client.call_tool("run_shell", {"command": command})
            assert result.is_error == is_error, result


asyncio.run(main(*sys.argv[1:]))
