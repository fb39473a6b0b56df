"""Prints the first pixel of each picture on a channel, such as that of example-renderer."""

import sys

import cushare
import numpy as np

with cushare.Reader(sys.argv[1], device="host") as reader:
    for frame in reader:
        with frame:
            print(frame.sequence, np.from_dlpack(frame.value)[0, 0].tolist())
