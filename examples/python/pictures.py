"""Prints the first pixel of each picture on a channel, such as that of example-renderer."""

import sys

import cushare

with cushare.Reader(sys.argv[1], arrays="numpy") as reader:
    for frame in reader.frames():
        with frame:
            print(frame.sequence, frame.value[0, 0].tolist())
