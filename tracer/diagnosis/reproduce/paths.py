"""Keeping the paths of the user's machine out of a reproducer."""

import json
import os
import re

from tracer.diagnosis.redaction import Redactor

_PATH = re.compile(r"(?<![\w.:/)\]}*])(?:file://)?(~|/[\w.@+-]+)((?:/[\w.@+~=-]+)*)/?")


class PathRemover(Redactor):
    """It also shortens each absolute path to its last part."""

    def text(self, text: str) -> str:
        if text == os.path.expanduser("~"):
            return "."
        is_one_path = os.path.isabs(text) and "\n" not in text and text.count("/") > 1
        if is_one_path and text != os.devnull and os.path.isdir(os.path.dirname(text)):  # It may have spaces.
            text = os.path.basename(text.rstrip("/"))
        return _PATH.sub(_last_part, super().text(text))

    def saved_ir(self, text: str) -> str:
        """IR as JSON, whose spans name the files that it was parsed from."""
        saved = json.loads(text)
        for node in saved["nodes"]:
            if node["type"] in ("ir.SourceName", "ffi.String"):
                node["data"] = self.text(node["data"])
        return json.dumps(saved)


def _last_part(match: re.Match[str]) -> str:
    root, rest = match.groups()
    # The name of an ONNX node, such as /encoder/Add, only looks like a path.
    is_path = bool(rest) if root == "~" else os.path.isdir(root) and root + rest != os.devnull
    return (root + rest).rpartition("/")[2] if is_path else match[0]
