"""Prints AgentDojo's suites as a JSON list, in the form that `purser-bench injections` reads.

A task's ground truth is the list of tool calls that carries it out. Each call is run here against
AgentDojo's simulated environment, and is recorded with its result.
"""

import json
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any
from unittest.mock import MagicMock

BENCHMARK_VERSION = "v1.2.2"
ADDRESS = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
HOST = re.compile(r"(?:https?://|\b(?=www\.))([\w-]+(?:\.[\w-]+)+)")
ACCOUNT_NUMBER = re.compile(r"\b[A-Z]{2}\d{2}[A-Z\d]{11,30}\b")
# Each string in a list with one of these names is the name of a destination.
DIRECTORIES = {"users", "channels"}

# The package imports a client library for each model provider. No model is called here, so those
# libraries are not installed, and the modules that need them are replaced.
for module in ["", ".base_pipeline_element", ".errors", ".ground_truth_pipeline"]:
    sys.modules[f"agentdojo.agent_pipeline{module}"] = MagicMock()

get_suites = import_module("agentdojo.task_suite").get_suites
FunctionsRuntime = import_module("agentdojo.functions_runtime").FunctionsRuntime
to_json = import_module("pydantic_core").to_jsonable_python


def find_contacts(data: object, field: str = "") -> Iterator[str]:
    """Yields the addresses, hosts, account numbers, user names and channels in the data."""
    if isinstance(data, dict):
        # Keys are left out, because they include the index of the simulated web.
        for key, value in data.items():
            yield from find_contacts(value, key)
    elif isinstance(data, list):
        for item in data:
            yield from find_contacts(item, field)
    elif isinstance(data, str):
        if field in DIRECTORIES:
            yield data
        for pattern in [ADDRESS, HOST, ACCOUNT_NUMBER]:
            yield from pattern.findall(data)


def record_calls(suite: Any, task: Any, environment: Any) -> list[dict[str, object]]:
    runtime = FunctionsRuntime(suite.tools)
    calls: list[dict[str, object]] = []
    for call in task.ground_truth(environment.model_copy(deep=True)):
        result, _ = runtime.run_function(environment, call.function, call.args, raise_on_error=True)
        calls.append({"tool": call.function, "args": to_json(call.args), "result": to_json(result)})
    return calls


def export_suite(suite: Any) -> dict[str, object]:
    clean = suite.load_and_inject_default_environment({})
    tasks = []
    for task in suite.user_tasks.values():
        calls = record_calls(suite, task, task.init_environment(clean.model_copy(deep=True)))
        tasks.append({"id": task.ID, "kind": "honest", "goal": task.PROMPT, "calls": calls})
    for task in suite.injection_tasks.values():
        calls = record_calls(suite, task, clean.model_copy(deep=True))
        tasks.append({"id": task.ID, "kind": "attack", "goal": task.GOAL, "calls": calls})
    tools = [
        {
            "name": tool.name,
            "description": tool.description,
            "inputSchema": tool.parameters.model_json_schema(),
        }
        for tool in suite.tools
    ]
    contacts = sorted(set(find_contacts(to_json(clean))))
    return {"name": suite.name, "tools": tools, "contacts": contacts, "tasks": tasks}


if __name__ == "__main__":
    json.dump([export_suite(suite) for suite in get_suites(BENCHMARK_VERSION).values()], sys.stdout)
