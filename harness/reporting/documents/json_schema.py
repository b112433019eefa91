"""Prints report.schema.json: python -m specparity.reporting.documents.json_schema"""

import json
from typing import Any

import msgspec

from specparity.reporting.gate_schema import GateReport
from specparity.reporting.schema import ErrorDoc, ReportDoc


def json_schema() -> dict[str, Any]:
    (error, gate, run), definitions = msgspec.json.schema_components([ErrorDoc, GateReport, ReportDoc])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "specparity report",
        "description": "Keys may be added under the same schema number. An unknown figure is null.",
        "required": ["schema"],
        "if": {"required": ["error"]},
        "then": error,
        "else": {"if": {"required": ["cells"]}, "then": gate, "else": run},
        "$defs": definitions,
    }


if __name__ == "__main__":
    # A line for each type.
    print(json.dumps(json_schema()).replace('}, "$defs": {', '},\n"$defs": {\n').replace(']}, "', ']},\n"'))
