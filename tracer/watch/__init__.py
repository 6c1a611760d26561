"""The file watcher: `watch.reruns()` runs a program at each save, and `watch.follow()` keeps what others write."""

from tracer.watch.following import Kept, follow
from tracer.watch.rerunning import Rerun, reruns

__all__ = ["Kept", "Rerun", "follow", "reruns"]
