"""Small databases to work on, and disks that are full or read-only."""

import contextlib
import shlex
import sqlite3
import subprocess

import numpy as np
import pytest
from harness import TRACER

import tracer

DATABASE = "log_files/debug.db"


def sql(statement, *parameters, path=DATABASE):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def noise(seed, size=25_000):
    """It does not compress, so its 8 bytes an element show in the size of a file."""
    return np.random.default_rng(seed).integers(0, 2**63, size)


def record_noise(*seeds, **options):
    with tracer.record(**options) as run, tracer.scope("noises"):
        for seed in seeds:
            tracer.get_logger().info("noise", seed=seed, value=noise(seed))
    return run


def holds_noise(run, *seeds):
    return [np.asarray(each).tolist() for each in run.tensors()] == [noise(seed).tolist() for seed in seeds]


def on_own_disk(project, script, size="1m"):
    """Run a shell script for which log_files is a small file system that nobody else sees. `tracer` is a command."""
    try:
        subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", project.folder], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this system lets no test mount a file system of its own")
    start = (
        f'tracer() {{ {shlex.join(TRACER)} "$@"; }}; mkdir -p log_files; mount -t tmpfs -o size={size} none log_files'
    )
    done = project.call("unshare", "-rm", "sh", "-ec", f"{start}\n{script}")
    assert done.returncode == 0, done.stderr
    return done
