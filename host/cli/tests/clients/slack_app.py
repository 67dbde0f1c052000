"""Signs callbacks and checks messages with Slack's own SDK. Each line of stdin is a JSON command."""

import json
import sys

from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier


def sign(secret: str, timestamp: str, body: str) -> str | None:
    return SignatureVerifier(secret).generate_signature(timestamp=timestamp, body=body)


def check(blocks: list[dict]) -> int:
    """Returns the number of blocks that the SDK knows. It raises an error if one is invalid."""
    return len([block.to_dict() for block in Block.parse_all(blocks) if block])


for line in sys.stdin:
    name, *arguments = json.loads(line)
    print(json.dumps(sign(*arguments) if name == "sign" else check(*arguments)), flush=True)
