"""The program that logs.py measures. It prints the seconds from its first event until its last is stored."""

import sys
import time

import structlog

import tracer

kind, count = sys.argv[1], int(sys.argv[2])


def emit(log):
    started = time.perf_counter()
    for step in range(count):
        log.info("step", step=step, loss=step * 0.5)
    return started


if kind == "tracer":
    with tracer.record():
        started = emit(tracer.get_logger())
else:
    with open("events.jsonl", "w") as file:
        # A time and a level, since every entry of tracer's has them too.
        processors = [
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(),
            structlog.processors.JSONRenderer(),
        ]
        structlog.configure(
            processors=processors[-1:] if kind == "bare" else processors,
            logger_factory=structlog.WriteLoggerFactory(file),
        )
        started = emit(structlog.get_logger().bind())
print(time.perf_counter() - started)
