import contextlib
import json
import queue
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from harness import TRACER, wait_until


class Watcher:
    """`tracer watch --json`, whose lines are read as they come."""

    def __init__(self, project, arguments, told):
        self._told, self._lines = told, queue.Queue()
        with told.open("w") as stderr:
            self.process = project.start(*TRACER, "watch", "--json", *arguments, stdout=subprocess.PIPE, stderr=stderr)
        threading.Thread(target=lambda: [*map(self._lines.put, self.process.stdout)], daemon=True).start()

    def next(self):
        with contextlib.suppress(queue.Empty):
            return json.loads(self._lines.get(timeout=90))
        pytest.fail(f"the watcher printed no more. It told:\n{self._told.read_text()}")

    def is_quiet(self):
        """For longer than it takes to notice a change with no event."""
        with pytest.raises(queue.Empty):
            print(self._lines.get(timeout=1.6))
        return True

    def await_words(self, words, count=1):
        wait_until(lambda: self._told.read_text().count(words) >= count)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)


@pytest.fixture
def watch(project, tmp_path_factory):
    watchers = []

    def watch(*arguments, told=None):
        watchers.append(Watcher(project, arguments, Path(told or tmp_path_factory.mktemp("watch") / "told")))
        return watchers[-1]

    yield watch
    for each in watchers:
        each.stop()
