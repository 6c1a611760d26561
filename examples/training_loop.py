"""Gradient descent whose rate grows until the loss overflows. It needs no TVM."""

import numpy as np

import tracer

log = tracer.get_logger()
weight = np.float16(1)

for epoch, rate in enumerate([0.1, 0.2, 0.4, 20.0]):
    with tracer.scope("epoch", number=epoch, rate=rate), np.errstate(over="ignore"):
        for step in range(6):
            weight -= np.float16(rate) * 2 * weight
            log.info("loss", step=step, value=round(float(weight * weight), 2))
